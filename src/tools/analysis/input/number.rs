//! Numbers as spreadsheets write them.

/// `None` for a cell that says there is no value; an error for one that could be misread.
pub fn parse(cell: &[u8]) -> Result<Option<f64>, &'static str> {
    let text = String::from_utf8_lossy(cell).replace([' ', '\u{a0}', '\u{202f}', '\''], "");
    if !text.chars().any(char::is_numeric) || text.starts_with('#') {
        return Ok(None);
    }
    let plain = match (text.rfind(','), text.rfind('.')) {
        (None, _) if text.matches('.').count() > 1 => text.replace('.', ""),
        (None, _) => text,
        (Some(comma), Some(point)) if comma < point => text.replace(',', ""),
        (Some(_), None) if text.matches(',').count() > 1 => text.replace(',', ""),
        (Some(_), None) if may_group_thousands(&text, ',') => {
            return Err("its comma may mark thousands or decimals; write numbers without thousands separators");
        }
        (Some(_), _) => text.replace('.', "").replace(',', "."),
    };
    plain.parse().ok().filter(|number: &f64| number.is_finite()).map(Some).ok_or("it is not a number")
}

/// Whether it has the shape of `12,345`.
pub fn may_group_thousands(text: &str, mark: char) -> bool {
    text.split_once(mark).is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3 && !rest.contains(['e', 'E'])
    })
}
