//! A report, described once and written as text for a terminal or as one self-contained HTML page.

mod chart;
mod html;
mod text;
mod words;

pub use words::{Time, amount, length, share};

pub use crate::base::words::{counted, number};

use crate::policy::Micros;

pub struct Page {
    pub title: String,
    pub subtitle: String,
    pub figures: Vec<Figure>,
    pub sections: Vec<Section>,
    pub notes: Vec<String>,
}

pub struct Figure {
    pub label: &'static str,
    pub value: String,
    pub detail: String,
    pub tone: Tone,
}

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
    Other,
}

pub enum Section {
    /// Left out of text.
    Chart(Chart),
    Table(Table),
}

pub struct Table {
    title: String,
    /// How many columns hold words; the rest hold numbers.
    text_columns: usize,
    headers: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, text_columns: usize, headers: &[&str], rows: Vec<Vec<String>>) -> Self {
        Self {
            title: title.to_owned(),
            text_columns,
            headers: headers.iter().map(|it| (*it).to_owned()).collect(),
            rows,
        }
    }
}

/// Values at even steps of time; NaN is a gap.
pub struct Chart {
    pub title: String,
    pub start: Micros,
    pub step: Micros,
    pub layers: Vec<Layer>,
}

pub struct Layer {
    pub name: &'static str,
    pub tone: Tone,
    pub shape: Shape,
}

pub enum Shape {
    /// Stacked on the bars before them.
    Bars(Vec<f64>),
    Line(Vec<f64>),
    Band(Vec<f64>, Vec<f64>),
}
