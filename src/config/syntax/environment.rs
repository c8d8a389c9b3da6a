//! Expands `${NAME}` and `${NAME:-default}` inside a value. The result is never parsed as YAML.

use std::borrow::Cow;

pub fn expand(text: &str) -> Result<Cow<'_, str>, String> {
    if !text.contains("${") {
        return Ok(text.into());
    }
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (variable, after) = after.split_once('}').ok_or("`${` is not closed; write `$${` for the text itself")?;
        let (name, default) =
            variable.split_once(":-").map_or((variable, None), |(name, default)| (name, Some(default)));
        let value = match (std::env::var(name), default) {
            (Ok(value), None) => value,
            (Ok(value), Some(_)) if !value.is_empty() => value,
            (_, Some(default)) => default.to_owned(),
            (Err(_), None) => return Err(format!("the environment variable {name} is not set")),
        };
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok((expanded + rest).into())
}
