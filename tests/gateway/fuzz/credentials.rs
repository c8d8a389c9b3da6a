//! Key files and htpasswd files.

use tidegate::config::auth::credential_file::{Credentials, Mistakes};
use tidegate::config::auth::htpasswd::Passwords;
use tidegate::config::auth::key_file::KeyTable;
use tidegate::features::auth::providers::password_hashes::matches;

use super::mutations;

/// No message may quote a file, whose secrets all hold this.
const SECRET: &str = "s3cret";

fn parse<T: Credentials>(text: &str) -> Option<T> {
    let mut mistakes = Mistakes::default();
    let parsed = T::parse(text, &mut mistakes);
    for message in parsed.as_ref().err().into_iter().chain(&mistakes.into_first()) {
        assert!(!message.is_empty() && !message.contains(SECRET), "{text}: {message}");
    }
    parsed.ok()
}

#[test]
fn a_damaged_row_of_a_key_file_changes_no_other_key() {
    let rows = ["s3cret-b,bo,2027-12-31,pro", "\"s3cret-b\",\"Bo, \"\"B\"\"\",13/01/2030 10:00,\"two\nlines\""];
    let mut intact = 0;
    for row in mutations(&rows, 10_000) {
        let text = format!(
            "key,consumer,expires,tier\ns3cret-a,ann,,pro\n{row}\n# s3cret-c,cy,,pro\ns3cret-d,di,2020-01-01,pro\n"
        );
        let table: KeyTable = parse(&text).expect(&text);
        let owner = |key: &str| table.find(key.as_bytes()).map(|key| (table.consumer(key), key.expires));
        assert_eq!(owner("s3cret-a"), Some(("ann", u32::MAX)), "{text}");
        assert_eq!(["", "s3cret-c", "# s3cret-c"].map(owner), [None; 3], "{text}");
        // A quote that is not closed takes the rows below it, which must not go unsaid.
        match owner("s3cret-d") {
            Some(found) => assert_eq!(found, ("di", 1_577_836_800), "{text}"),
            None => assert!(KeyTable::mistake_in(&text).is_some(), "{text}"),
        }
        intact += usize::from(owner("s3cret-b").is_some());
    }
    assert!(intact > 500, "{intact}");
}

#[test]
fn a_key_file_in_any_layout_is_read_or_refused_with_a_reason() {
    let files = [
        "\u{feff}Keys\n\nTier;API Key;Consumer;Valid until\r\npro;s3cret-a;ann;31.12.2027\r\n",
        "key|consumer\ns3cret-a|ann\n",
    ];
    let mut found = 0;
    for text in mutations(&files, 10_000) {
        let Some(table) = parse::<KeyTable>(&text) else { continue };
        assert!(
            table.find(b"").is_none() && table.find(b"ann").is_none_or(|key| table.consumer(key) != "ann"),
            "{text}"
        );
        if let Some(key) = table.find(b"s3cret-a") {
            assert!(table.columns(key).all(|(_, cell)| text.contains(cell) || text.contains('"')), "{text}");
            assert!(!table.consumer(key).is_empty(), "{text}");
            found += 1;
        }
    }
    assert!(found > 500, "{found}");
}

#[test]
fn a_damaged_htpasswd_line_lets_in_no_wrong_password_and_changes_no_other_user() {
    // Each is a hash of `tide`.
    let lines = [
        "bo:$apr1$saltsalt$fZiOAivb5lhokztS1vCtK/",
        "bo:$1$saltsalt$b7GmODUO.ExME//Hi1tus.",
        "bo:$5$rounds=1000$saltsalt$4r7qVUlNy7W6Lr0btyXatCA2AL/qyztoalMrJQRv1wC",
        "bo:$6$rounds=1000$saltsalt$aqstlA/09Lr9N34JQ/HPJ46p99wpn/psZalo3RgPhbSU4CzE1mudoDoO7e4ZmXBNvOGb9QE9jRmXKEHFt/KeP0",
        "bo:$2y$04$OaJ5ErwjsVyZB6dQJWOU5uwp9eJ6AWMV4vWQk0TE/nFL74AXMC5Yy",
        "bo:{SHA}F8dy1i1vEIwh3t/g0q5/SVqFmPo=",
        "bo:{SSHA}jGJJR2O3aIhQcIip0sB822tdGKpzYWx0",
        "bo:{PLAIN}tide:s3cret",
    ];
    for line in lines {
        assert!(matches(b"tide", parse::<Passwords>(line).unwrap().hash_of("bo").unwrap()), "{line}");
    }
    let mut checked = 0;
    for line in mutations(&lines, 400) {
        let passwords: Passwords = parse(&format!("{line}\nann:{{PLAIN}}s3cret\n#cy:{{PLAIN}}s3cret")).unwrap();
        assert!(matches(b"s3cret", passwords.hash_of("ann").unwrap()), "{line}");
        assert!(["", "cy", "#cy"].iter().all(|user| passwords.hash_of(user).is_none()), "{line}");
        // A higher cost is valid, and may take days.
        let is_cheap = |hash: &str| {
            (!hash.contains("rounds=") || hash.contains("rounds=1000$"))
                && (!hash.starts_with("$2") || hash.starts_with("$2y$04$"))
        };
        if let Some(hash) = passwords.hash_of("bo").filter(|hash| is_cheap(&hash.text)) {
            assert!(!matches(b"", hash) && !matches(b"ebb", hash), "{line}");
            checked += 1;
        }
    }
    assert!(checked > 50, "{checked}");
}
