//! Converts between the YAML tree and JSON values.

use std::rc::Rc;

use serde_json::{Number, Value as Json};

use super::yaml::{self, DuplicateKeys, MapEntry, Node, Value};
use crate::config::problem::Problem;
use crate::config::provenance::{Position, Provenance};

/// Builds a tree in which every key and value has the given position.
pub fn to_node(json: &Json, position: &Position) -> Result<Rc<Node>, Problem> {
    let entry = |(key, value): (&String, &Json)| {
        Ok(MapEntry { key: key.as_str().into(), position: position.clone(), node: to_node(value, position)? })
    };
    let value = match json {
        Json::Object(entries) => Value::Map(entries.iter().map(entry).collect::<Result<_, _>>()?),
        Json::Array(items) => Value::List(items.iter().map(|item| to_node(item, position)).collect::<Result<_, _>>()?),
        Json::String(text) => Value::Scalar { text: text.clone(), plain: false },
        other => Value::Scalar { text: other.to_string(), plain: true },
    };
    Node::new(position.clone(), value)
}

/// Parses any YAML text, with merge keys applied and `${NAME}` left as it is. Text that would take more than
/// `max_mebibytes` with its aliases expanded is refused.
pub fn parse_yaml(text: &str, max_mebibytes: usize) -> Result<Json, String> {
    let root = yaml::parse(text, Provenance::File, max_mebibytes << 20, DuplicateKeys::KeepLast);
    let root = root.map_err(|problem| format!("{} (line {})", problem.message, problem.line))?;
    let is_blank = root.position.line == 0;
    Ok(if is_blank { Json::Null } else { from_node(&root) })
}

fn from_node(node: &Node) -> Json {
    match &node.value {
        Value::Map(entries) => entries.iter().map(|entry| (&*entry.key, from_node(&entry.node))).collect(),
        Value::List(items) => items.iter().map(|item| from_node(item)).collect(),
        Value::Scalar { .. } if node.is_null() => Json::Null,
        Value::Scalar { text, plain } => from_scalar(text, *plain),
    }
}

/// Text without quotes is a boolean or a number if it looks like one.
pub fn from_scalar(text: &str, is_plain: bool) -> Json {
    match text.trim() {
        _ if !is_plain => text.into(),
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        trimmed => number(trimmed).map_or_else(|| text.into(), Json::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_all_digits = unsigned.bytes().all(|byte| byte.is_ascii_digit());
    // Digits with a leading zero, such as a postcode, stay text.
    if is_all_digits && unsigned.len() > 1 && unsigned.starts_with('0') {
        return None;
    }
    let (digits, radix) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        Some(("0b", digits)) => (digits, 2),
        _ => (unsigned, 10),
    };
    if digits.starts_with(['+', '-']) {
        return None;
    }
    match i128::from_str_radix(digits, radix) {
        Ok(whole) => Number::from_i128(if text.starts_with('-') { -whole } else { whole }),
        Err(_) => Number::from_f64(text.parse().ok()?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_is_read_as_another_library_reads_it() {
        let scalars = "0 -0 +7 -12 007 -01 0x1F -0x1f 0o17 0b11 0x 0x-1 +-1 1.5 -.5 5. 1e3 01.5 1_000 inf NaN 1e999 \
                       18446744073709551615 18446744073709551616 true False TRUE tRUE yes ~ '5' 100/s größe";
        let others = ["", "# nothing", "{}", "a, b", "{a: 1, a: 2}", "[&x {key: 'header:A'}, *x]", "- a: 1\n  b:\n"];
        for text in scalars.split(' ').chain(others) {
            let expected = serde_yaml::from_str(text).unwrap_or_else(|_| Json::from(text));
            assert_eq!(parse_yaml(text, 1), Ok(expected), "{text}");
        }
    }

    #[test]
    fn aliases_cannot_expand_past_the_limit() {
        let levels = (1..8).map(|level| format!("- &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)));
        let error = parse_yaml(&format!("- &a0 x\n{}", levels.collect::<String>()), 1).unwrap_err();
        assert!(error.contains("larger than 1 MiB"), "{error}");
    }
}
