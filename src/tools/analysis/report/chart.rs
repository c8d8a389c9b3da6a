//! Draws a chart as SVG. Pointing at a step shows its values.

use super::{Chart, Layer, Shape, Time, words};
use crate::policy::{DAY, HOUR, MINUTE, Micros, SECOND};

const WIDTH: f64 = 980.0;
const HEIGHT: f64 = 280.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;
const MAX_TIME_LABELS: u64 = 9;
const LABEL_SPACINGS: [(Micros, &[u64]); 4] = [
    (SECOND, &[1, 2, 5, 15, 30]),
    (MINUTE, &[1, 2, 5, 10, 15, 30]),
    (HOUR, &[1, 3, 6, 12]),
    (DAY, &[1, 2, 7, 14, 28, 91, 364]),
];

struct Scale {
    steps: usize,
    /// Between grid lines.
    tick: f64,
    ticks: u32,
}

impl Scale {
    fn new(steps: usize, highest: f64) -> Self {
        let rough = if highest > 0.0 { highest / 5.0 } else { 1.0 };
        let power = 10f64.powf(rough.log10().floor());
        let tick =
            [1.0, 2.0, 2.5, 5.0].map(|it| it * power).into_iter().find(|tick| *tick >= rough).unwrap_or(10.0 * power);
        Self { steps, tick, ticks: ((highest / tick).ceil() as u32).max(1) }
    }

    fn x(&self, step: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * step / self.steps as f64
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * value / (self.tick * f64::from(self.ticks))
    }

    fn point(&self, (step, value): (usize, &f64)) -> String {
        format!("{:.1} {:.1}", self.x(step as f64 + 0.5), self.y(*value))
    }
}

impl Shape {
    fn tops(&self) -> &[f64] {
        let (Self::Bars(values) | Self::Line(values) | Self::Band(_, values)) = self;
        values
    }

    fn class(&self) -> &'static str {
        match self {
            Self::Bars(_) => "bars",
            Self::Line(_) => "line",
            Self::Band(..) => "band",
        }
    }

    /// `stacked` is the height of the bars so far.
    fn path(&self, scale: &Scale, stacked: &mut [f64]) -> String {
        let is_known = |(_, value): &(usize, &f64)| !value.is_nan();
        match self {
            Self::Bars(values) => {
                let width = 0.85 * (scale.x(1.0) - LEFT);
                let bars = values.iter().enumerate().filter(|(_, value)| **value > 0.0).map(|(step, value)| {
                    let (x, from) = (scale.x(step as f64), scale.y(stacked[step]));
                    stacked[step] += value;
                    format!("M{x:.1} {from:.1}V{:.1}h{width:.1}V{from:.1}z", scale.y(stacked[step]).min(from - 0.5))
                });
                bars.collect()
            }
            Self::Line(values) => {
                let points = values.iter().enumerate().filter(is_known).map(|point| {
                    let starts = point.0 == 0 || values[point.0 - 1].is_nan();
                    if starts { format!("M{}h0", scale.point(point)) } else { format!("L{}", scale.point(point)) }
                });
                points.collect()
            }
            Self::Band(lows, highs) => {
                let outline = highs.iter().enumerate().chain(lows.iter().enumerate().rev()).filter(is_known);
                format!("M{}z", outline.map(|point| scale.point(point)).collect::<Vec<_>>().join("L"))
            }
        }
    }
}

impl Chart {
    pub(super) fn html(&self) -> String {
        let steps = self.layers.iter().map(|layer| layer.shape.tops().len()).max().unwrap_or(0).max(1);
        let scale = Scale::new(steps, (0..steps).map(|step| self.height_at(step)).fold(0.0, f64::max));
        let classes = |layer: &Layer| format!("class=\"{} {}\"", layer.tone.class(), layer.shape.class());
        let legend: String = self.layers.iter().map(|it| format!("<span {}>{}</span>", classes(it), it.name)).collect();
        let mut stacked = vec![0.0; steps];
        let draw =
            |layer: &Layer| format!("<path {} d=\"{}\"/>\n", classes(layer), layer.shape.path(&scale, &mut stacked));
        format!(
            "<p class=legend>{legend}</p><div class=scroll><svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=img>{}{}{}{}</svg></div>",
            value_axis(&scale),
            self.time_axis(&scale),
            self.layers.iter().map(draw).collect::<String>(),
            (0..steps).map(|step| self.tooltip(&scale, step)).collect::<String>(),
        )
    }

    fn values_at(&self, step: usize) -> impl Iterator<Item = (&Layer, f64)> {
        let values = self.layers.iter().filter_map(move |layer| Some((layer, *layer.shape.tops().get(step)?)));
        values.filter(|(_, value)| !value.is_nan())
    }

    fn height_at(&self, step: usize) -> f64 {
        self.values_at(step).fold(0.0, |height, (layer, value)| match layer.shape {
            Shape::Bars(_) => height + value,
            _ => value.max(height),
        })
    }

    fn time_axis(&self, scale: &Scale) -> String {
        let span = scale.steps as u64 * self.step;
        let mut spacings =
            LABEL_SPACINGS.iter().flat_map(|(unit, counts)| counts.iter().map(move |count| count * unit));
        let spacing = spacings.find(|spacing| span / spacing < MAX_TIME_LABELS).unwrap_or(span / MAX_TIME_LABELS);
        let times = (self.start.next_multiple_of(spacing)..=self.start + span).step_by(spacing as usize);
        let label = |time: Micros| {
            let pattern = match spacing {
                ..MINUTE => "%H:%M:%S",
                MINUTE..DAY if !time.is_multiple_of(DAY) => "%H:%M",
                _ if span > 365 * DAY => "%b %Y",
                _ => "%b %-d",
            };
            let x = scale.x((time - self.start) as f64 / self.step as f64);
            format!("<text x={x:.1} y={} text-anchor=middle>{}</text>", HEIGHT - 6.0, Time(time).format(pattern))
        };
        times.map(label).collect()
    }

    fn tooltip(&self, scale: &Scale, step: usize) -> String {
        let line = |(layer, value): (&Layer, f64)| match &layer.shape {
            Shape::Band(lows, _) => {
                format!("\n{}: {} to {}", layer.name, words::amount(lows[step]), words::amount(value))
            }
            _ => format!("\n{}: {}", layer.name, words::amount(value)),
        };
        format!(
            "<rect x={:.1} y={TOP} width={:.1} height={}><title>{}{}</title></rect>",
            scale.x(step as f64),
            scale.x(1.0) - LEFT,
            BOTTOM - TOP,
            Time(self.start + step as u64 * self.step),
            self.values_at(step).map(line).collect::<String>(),
        )
    }
}

fn value_axis(scale: &Scale) -> String {
    let line = |tick: u32| {
        let value = f64::from(tick) * scale.tick;
        let (y, label) = (scale.y(value), words::amount(value));
        format!(
            "<line x1={LEFT} x2={RIGHT} y1={y:.1} y2={y:.1} /><text x={} y={:.1} text-anchor=end>{label}</text>",
            LEFT - 8.0,
            y + 4.0
        )
    };
    (0..=scale.ticks).map(line).collect()
}
