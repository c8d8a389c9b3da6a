//! An LSTM reads the recent past; a small network then takes its state and each step's seasonal evidence to that
//! step's departure from the usual. It is trained on the spot, and the same seed gives the same forecast.

use anyhow::Result;
use candle_core::{DType, Device, Tensor, Var};
use candle_nn::{AdamW, LSTM, LSTMConfig, Linear, Module, Optimizer, ParamsAdamW, RNN, VarBuilder, VarMap};

use super::history::{CLUES, History};
use super::{Predictor, Training};

/// The past is read as the means of this many stretches.
const STRETCHES: usize = 12;
const READINGS: usize = 2;
const MEMORY: usize = 16;
const HIDDEN: usize = 32;
/// The clues, the usual value, and the lead in two forms.
const STEP_INPUTS: usize = CLUES + 3;
const ORIGINS_PER_BATCH: usize = 48;
const LEADS_PER_ORIGIN: usize = 8;
/// Training ends after this many visits to each origin, or this many batches.
const EPOCHS: usize = 8;
const MAX_BATCHES: usize = 1500;
const LEARNING_RATE: f64 = 0.005;
const STEPS_PER_PREDICTION: usize = 50_000;

pub struct Lstm {
    reader: LSTM,
    from_past: Linear,
    from_step: Linear,
    output: Linear,
}

/// An origin, and the leads to forecast from it. Every question in a batch has as many leads.
struct Question {
    origin: usize,
    leads: Vec<usize>,
}

/// Values are in units of the recent level, so that one network serves quiet and busy months.
fn unit(history: &History, origin: usize) -> f64 {
    let recent = history.means(origin, history.season.max(history.level_steps())).0;
    (recent + 0.05 * history.means(origin, origin).0).max(1e-9)
}

/// A spike after a silence must not swamp the training.
fn in_units(value: f64, unit: f64) -> f32 {
    (value / unit).clamp(-10.0, 10.0) as f32
}

impl Lstm {
    fn new(random: &mut fastrand::Rng) -> Result<(Self, Vec<Var>)> {
        let variables = VarMap::new();
        let builder = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
        let network = Self {
            reader: candle_nn::lstm(READINGS, MEMORY, LSTMConfig::default(), builder.pp("reader"))?,
            from_past: candle_nn::linear_no_bias(MEMORY, HIDDEN, builder.pp("past"))?,
            from_step: candle_nn::linear(STEP_INPUTS, HIDDEN, builder.pp("step"))?,
            output: candle_nn::linear_no_bias(HIDDEN, 1, builder.pp("output"))?,
        };
        // The library's own random numbers cannot be seeded on a CPU.
        let mut named: Vec<_> = variables
            .data()
            .lock()
            .iter()
            .flat_map(|all| all.iter())
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect();
        named.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, variable) in &named {
            // With no output at first, training starts from the usual value.
            let range = if name.starts_with("output") { 0.0 } else { 0.5 };
            let values = (0..variable.elem_count()).map(|_| (random.f32() - 0.5) * range).collect();
            variable.set(&Tensor::from_vec::<_, f32>(values, variable.shape(), &Device::Cpu)?)?;
        }
        Ok((network, named.into_iter().map(|(_, variable)| variable).collect()))
    }

    pub fn fit(history: &History, known: usize, horizon: usize, training: &Training) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(training.seed);
        let (network, variables) = Self::new(&mut random)?;
        let mut optimizer = AdamW::new(variables, ParamsAdamW { weight_decay: 0.1, ..ParamsAdamW::default() })?;
        let origins = known.saturating_sub(history.season);
        let batches = (EPOCHS * origins).div_ceil(ORIGINS_PER_BATCH).min(MAX_BATCHES);
        for batch in 0..batches {
            let done = batch as f64 / batches as f64;
            (training.progress)(done);
            optimizer.set_learning_rate(LEARNING_RATE * (1.0 - done));
            let questions = (0..ORIGINS_PER_BATCH).filter_map(|_| {
                let origin = history.draw_origin(known, 0, &mut random)?;
                let leads = (0..LEADS_PER_ORIGIN).map(|_| random.usize(..horizon.min(known - origin))).collect();
                Some(Question { origin, leads })
            });
            optimizer.backward_step(&network.error(history, &questions.collect::<Vec<_>>())?)?;
        }
        Ok(network)
    }

    /// The mean absolute error; a gap counts for nothing.
    fn error(&self, history: &History, questions: &[Question]) -> Result<Tensor> {
        let (mut targets, mut weights) = (Vec::new(), Vec::new());
        for Question { origin, leads } in questions {
            for lead in leads {
                let departure = history.actual[origin + lead] - history.evidence(*origin, *lead).usual;
                targets.push(if departure.is_finite() { in_units(departure, unit(history, *origin)) } else { 0.0 });
                weights.push(f32::from(departure.is_finite()));
            }
        }
        let errors = (self.departures(history, questions)? - Tensor::new(targets, &Device::Cpu)?)?.abs()?;
        Ok((errors * Tensor::new(weights, &Device::Cpu)?)?.mean_all()?)
    }

    /// For each lead of each question, in its origin's unit.
    fn departures(&self, history: &History, questions: &[Question]) -> Result<Tensor> {
        let (stretch, mut past, mut steps) = (history.level_steps().div_ceil(STRETCHES / 2), Vec::new(), Vec::new());
        for &Question { origin, ref leads } in questions {
            let unit = unit(history, origin);
            for back in (0..STRETCHES).rev() {
                let (value, expected) = history.means(origin.saturating_sub(back * stretch), stretch);
                past.extend([in_units(value - unit, unit), in_units(value - expected, unit)]);
            }
            for lead in leads {
                let evidence = history.evidence(origin, *lead);
                steps.extend(evidence.clues.into_iter().chain([evidence.usual - unit]).map(|it| in_units(it, unit)));
                steps.extend([(*lead as f32).ln_1p() / 2.0 - 1.0, 2.0 / (1.0 + *lead as f32)]);
            }
        }
        let past = Tensor::from_vec(past, (questions.len(), STRETCHES, READINGS), &Device::Cpu)?;
        let steps = Tensor::from_vec(steps, ((), STEP_INPUTS), &Device::Cpu)?;
        let states = self.reader.seq(&past)?;
        let memory = self.from_past.forward(states[STRETCHES - 1].h())?.unsqueeze(1)?;
        let hidden = self.from_step.forward(&steps)?.reshape((questions.len(), (), HIDDEN))?.broadcast_add(&memory)?;
        Ok(self.output.forward(&hidden.relu()?.reshape(((), HIDDEN))?)?.flatten_all()?)
    }
}

impl Predictor for Lstm {
    fn predict(&self, history: &History, origins: &[usize], horizon: usize) -> Result<Vec<Vec<f64>>> {
        let mut forecasts = Vec::new();
        for origins in origins.chunks((STEPS_PER_PREDICTION / (horizon + 10 * STRETCHES)).max(1)) {
            let questions: Vec<_> =
                origins.iter().map(|&origin| Question { origin, leads: (0..horizon).collect() }).collect();
            let departures = self.departures(history, &questions)?.to_vec1::<f32>()?;
            for (origin, departures) in origins.iter().zip(departures.chunks(horizon)) {
                let value = |(lead, departure): (usize, &f32)| {
                    (history.evidence(*origin, lead).usual + f64::from(*departure) * unit(history, *origin)).max(0.0)
                };
                forecasts.push(departures.iter().enumerate().map(value).collect());
            }
        }
        Ok(forecasts)
    }
}
