//! The tokens that an answer from OpenAI's, Anthropic's or Gemini's API reports, whole or streamed. The APIs' names do
//! not clash, so one reader serves them all.

use super::json::{Text, Visitor};
use super::{Tokens, parse_cost};

#[derive(Default)]
pub struct ModelAnswer {
    is_event_stream: bool,
    /// Every stream reports running totals, so each of these is the highest so far.
    reported: [Option<u64>; COUNTS],
    /// An estimate of the text that has come since the output was last reported.
    unreported_output: u64,
    object_reports_output: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Count {
    Input,
    /// OpenAI and Gemini count cached tokens as part of the input.
    CachedWithinInput,
    /// Anthropic counts them beside it.
    CachedBesideInput,
    OtherInput,
    Output,
    Thoughts,
    Total,
}

const COUNTS: usize = Count::Total as usize + 1;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Name {
    #[default]
    Other,
    /// An event's object that holds the answer so far.
    Envelope,
    Usage,
    InputDetails,
    Count(Count),
    /// The list of answers, in the APIs whose events have only new text.
    Choices,
    Delta,
    Text,
}

impl ModelAnswer {
    pub fn new(is_event_stream: bool) -> Self {
        Self { is_event_stream, ..Self::default() }
    }

    pub fn has_usage(&self) -> bool {
        self.reported.iter().any(Option::is_some)
    }

    /// What was reported, and an estimate for whatever was not.
    pub fn tokens(&self, estimated_input: u64) -> Tokens {
        let count = |count: Count| self.reported[count as usize].unwrap_or(0);
        let prompt = self.reported[Count::Input as usize].unwrap_or(estimated_input);
        let within = count(Count::CachedWithinInput).min(prompt);
        let input = (prompt - within).saturating_add(count(Count::OtherInput));
        let cached = within.saturating_add(count(Count::CachedBesideInput));
        // Some servers show reasoning only in the total.
        let rest_of_total = count(Count::Total).saturating_sub(input.saturating_add(cached));
        let output = count(Count::Output).saturating_add(count(Count::Thoughts)).max(rest_of_total);
        Tokens { input, cached, output: output.saturating_add(self.unreported_output) }
    }
}

impl Visitor for ModelAnswer {
    type Name = Name;

    fn name(&self, key: &[u8], _: usize) -> Name {
        match key {
            b"response" | b"message" => Name::Envelope,
            b"usage" | b"usageMetadata" => Name::Usage,
            b"prompt_tokens_details" | b"input_tokens_details" => Name::InputDetails,
            b"prompt_tokens" | b"input_tokens" | b"promptTokenCount" => Name::Count(Count::Input),
            b"cached_tokens" | b"cachedContentTokenCount" => Name::Count(Count::CachedWithinInput),
            b"cache_read_input_tokens" => Name::Count(Count::CachedBesideInput),
            b"cache_creation_input_tokens" | b"toolUsePromptTokenCount" => Name::Count(Count::OtherInput),
            b"completion_tokens" | b"output_tokens" | b"candidatesTokenCount" => Name::Count(Count::Output),
            b"thoughtsTokenCount" => Name::Count(Count::Thoughts),
            b"total_tokens" | b"totalTokenCount" => Name::Count(Count::Total),
            b"choices" | b"candidates" => Name::Choices,
            b"delta" => Name::Delta,
            b"content" | b"text" | b"arguments" | b"partial_json" | b"refusal" | b"thinking" | b"reasoning"
            | b"reasoning_content" => Name::Text,
            _ => Name::Other,
        }
    }

    fn wants_scalar(&self, path: &[Name]) -> bool {
        matches!(path.last(), Some(Name::Count(_)))
    }

    fn scalar(&mut self, path: &[Name], text: &[u8]) {
        let count = match path.strip_prefix(&[Name::Envelope]).unwrap_or(path) {
            [Name::Usage, Name::Count(count)] => *count,
            [Name::Usage, Name::InputDetails, Name::Count(count @ Count::CachedWithinInput)] => *count,
            _ => return,
        };
        let value = parse_cost(text);
        self.reported[count as usize] = self.reported[count as usize].max(value);
        self.object_reports_output |= count == Count::Output && value > Some(0);
    }

    fn wants_string(&self, path: &[Name]) -> bool {
        match path {
            [Name::Delta] | [Name::Delta | Name::Choices, .., Name::Text] => true,
            // The last events of OpenAI's responses API repeat the text that its deltas have brought.
            [.., Name::Text] => !self.is_event_stream,
            _ => false,
        }
    }

    fn string(&mut self, _: &[Name], text: &Text) {
        self.unreported_output += text.tokens();
    }

    fn end_of_object(&mut self) {
        if std::mem::take(&mut self.object_reports_output) {
            self.unreported_output = 0;
        }
    }
}
