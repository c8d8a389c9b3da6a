//! Key files as people save them.

use sha2::{Digest, Sha256};

use super::*;

/// What `explain` says of the key `secret-1`.
fn verdict(file: impl AsRef<[u8]>) -> String {
    let folder = Folder::new();
    folder.write("keys.csv", file).write(
        "tidegate.yaml",
        "auth: {keys: {api_keys: keys.csv}}\nroutes: {all: {respond: {}, auth: keys, require: {tier: pro}}}",
    );
    let output = tidegate(&folder, &["explain", "GET", "/", "-H", "X-Api-Key: secret-1"]);
    assert!(!output.contains("secret-"), "{output}");
    output
}

#[test]
fn every_usual_way_of_saving_a_key_file_gives_the_same_key() {
    let clean = "key,consumer,tier,expires\nsecret-1,Zoë,pro,2099-12-31\n";
    let digest = hex::encode(Sha256::digest("secret-1"));
    let utf_16: Vec<u8> =
        format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut files = vec![
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        format!("sep=;\n{}", clean.replace(',', ";")),
        clean.replace(',', " | "),
        format!("Partner keys,,\n\n{clean},,,\n# secret-2,bo\n{clean}"),
        "Expiry date,Tier,Consumer,API Key,Note\n,pro,\"Zoë\",secret-1,\"two\nlines\"".to_owned(),
        clean.replace("secret-1", &digest),
        clean.replace("secret-1", &format!("sha256:{}", digest.to_uppercase())),
        format!("{}secret-2,bo,pro,12/31/2099\n", clean.replace("2099-12-31", "01/02/2099")),
    ];
    for date in
        ["31.12.2099", "12/31/2099", "31 Dec 2099", "2099-12-31T10:00:00+02:00", "4102358400", "never", "9999-12-31"]
    {
        files.push(clean.replace("2099-12-31", date));
    }
    for file in files.into_iter().map(String::into_bytes).chain([utf_16]) {
        let output = verdict(&file);
        assert!(output.contains("consumer Zoë") && output.contains("pro: met"), "{}\n{output}", file.escape_ascii());
    }
    assert!(verdict("Key,Consumer,Valid until\nsecret-1,ann,31/12/2020\n").contains("expired_key"));
}

#[test]
fn a_mistake_is_named_with_its_line_and_without_its_key() {
    for (rows, error) in [
        ("secret-1,ann,03/04/2099", "line 2: this date could be day first or month first"),
        ("secret-1,ann,46022", "line 2: expected a date"),
        ("secret-1,ann,\r\nsecret-1,bo,", "line 3: an earlier line has the same key"),
        ("secret-1,,", "line 2: the row has no consumer"),
        (",ann,", "line 2: the row has no key"),
        ("secret-1,Ann, Ltd,2099-01-01", "line 2: the row has more cells"),
        ("secret-1,\"ann,\nsecret-2,bo,", "line 2: a quote is not closed"),
        ("sha256:abc,ann,", "line 2: a SHA-256 is 64 hex digits"),
    ] {
        let output = verdict(format!("key,consumer,expires\r\n{rows}\r\n"));
        assert!(output.contains(error), "{rows}: {output}");
    }
    assert!(verdict("secret-1,ann\n").contains("expected a row of titles"));
    assert!(verdict(b"key,consumer\nsecret-1,Zo\xeb\n").contains("line 2: this is not UTF-8"));
}
