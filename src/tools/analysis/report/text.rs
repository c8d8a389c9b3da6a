//! A report for a terminal. Its notes are the caller's to print, since they belong on stderr.

use std::fmt::{self, Display, Formatter};

use super::{Page, Section, Table};

impl Display for Page {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}\n{}\n", self.title, self.subtitle)?;
        let figures = self.figures.iter().map(|it| vec![it.label.to_owned(), it.value.clone(), it.detail.clone()]);
        write_rows(out, &figures.collect::<Vec<_>>(), |column| column != 1)?;
        for section in &self.sections {
            if let Section::Table(Table { title, text_columns, headers, rows }) = section {
                writeln!(out, "\n{title}")?;
                write_rows(out, &[std::slice::from_ref(headers), rows].concat(), |column| column < *text_columns)?;
            }
        }
        Ok(())
    }
}

fn write_rows(out: &mut Formatter<'_>, rows: &[Vec<String>], is_text: impl Fn(usize) -> bool) -> fmt::Result {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in rows {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            if is_text(column) { format!("  {cell:<width$}") } else { format!("  {cell:>width$}") }
        });
        writeln!(out, "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}
