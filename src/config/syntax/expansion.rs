//! Expands `${NAME}` and `${file:PATH}` inside a value. Either may end in `:-default`. The result is never parsed as
//! YAML, nor expanded again.

use std::borrow::Cow;

/// `read_file` returns `None` for a file that is missing or empty.
pub fn expand(text: &str, read_file: impl Fn(&str) -> Result<Option<String>, String>) -> Result<Cow<'_, str>, String> {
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
        let value = match name.strip_prefix("file:") {
            Some(path) => {
                let content = read_file(path).map_err(|why| format!("cannot read `{path}`: {why}"))?;
                let value = content.or(default.map(str::to_owned));
                value.ok_or_else(|| format!("the file `{path}` is missing or empty"))?
            }
            None => from_environment(name, default)?,
        };
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok((expanded + rest).into())
}

fn from_environment(name: &str, default: Option<&str>) -> Result<String, String> {
    match (std::env::var(name), default) {
        (Ok(value), None) => Ok(value),
        (Ok(value), Some(_)) if !value.is_empty() => Ok(value),
        (_, Some(default)) => Ok(default.to_owned()),
        (Err(_), None) => Err(format!("the environment variable {name} is not set")),
    }
}
