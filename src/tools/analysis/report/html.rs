//! A report as a web page that runs no script and loads nothing.

use super::{Figure, Page, Section, Table, Tone};

impl Page {
    pub fn html(&self) -> String {
        let (title, subtitle) = (escaped(&self.title), escaped(&self.subtitle));
        let figures: String = self.figures.iter().map(figure).collect();
        let notes: String = self.notes.iter().map(|note| format!("<li>{}</li>", with_code(note))).collect();
        let notes = if notes.is_empty() { notes } else { format!("<ul class=notes>{notes}</ul>\n") };
        let section = |section: &Section| match section {
            Section::Chart(chart) => format!("<section><h2>{}</h2>{}</section>\n", escaped(&chart.title), chart.html()),
            Section::Table(own) => format!("<section><h2>{}</h2>{}</section>\n", escaped(&own.title), table(own)),
        };
        format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{title}</title>\n<style>\n{}</style>\n\
             <header><p>Tidegate</p><h1>{title}</h1><p>{subtitle}</p></header>\n<dl>{figures}</dl>\n{notes}{}",
            include_str!("page.css"),
            self.sections.iter().map(section).collect::<String>(),
        )
    }
}

impl Tone {
    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
            Self::Other => "other",
        }
    }
}

fn figure(Figure { label, value, detail, tone }: &Figure) -> String {
    format!("<div class={}><dt>{label}<dd>{}<dd>{}</div>", tone.class(), escaped(value), escaped(detail))
}

fn table(table: &Table) -> String {
    let row = |tag: &str, cells: &[String]| {
        let class = |column| if column < table.text_columns { "" } else { " class=number" };
        let cells = cells.iter().enumerate().map(|(at, cell)| format!("<{tag}{}>{}</{tag}>", class(at), escaped(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let rows: String = table.rows.iter().map(|cells| row("td", cells)).collect();
    format!("<div class=scroll><table><thead>{}</thead><tbody>{rows}</tbody></table></div>", row("th", &table.headers))
}

/// Sets what stands between backticks as code.
fn with_code(text: &str) -> String {
    let piece = |(at, text)| if at % 2 == 1 { format!("<code>{}</code>", escaped(text)) } else { escaped(text) };
    text.split('`').enumerate().map(piece).collect()
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
