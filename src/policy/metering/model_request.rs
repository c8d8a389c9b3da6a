//! What a request to OpenAI's, Anthropic's or Gemini's API says about its own size.

use super::json::{Scanner, Text, Visitor};
use super::{Tokens, parse_cost};

/// The markers that a chat template puts around a message.
const TOKENS_PER_MESSAGE: u64 = 4;
/// An image's cost depends on its size in pixels and on the model, and hardly on its bytes.
const TOKENS_PER_FILE: u64 = 1_000;
const BYTES_PER_TOKEN: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelRequest {
    /// An estimate.
    pub input: u64,
    /// The cap on each choice's output.
    pub max_output: Option<u64>,
    pub choices: u64,
    pub is_streamed: bool,
    /// The provider answers at once, and does the work afterwards.
    pub is_background: bool,
    /// The gateway has asked for usage, so the client does not expect it.
    pub hides_usage: bool,
}

impl ModelRequest {
    pub fn read(body: &[u8]) -> Self {
        let mut scanner = Scanner::new(Self::default());
        scanner.feed(body);
        scanner.finish();
        let mut call = scanner.visitor;
        // It has no prompt that we know of, but the provider may still find one.
        if call.input == 0 {
            call.input = Self::unread(body.len() as u64).input;
        }
        call
    }

    pub fn unread(bytes: u64) -> Self {
        Self { input: bytes.div_ceil(BYTES_PER_TOKEN), ..Self::default() }
    }

    /// The most output that the request allows.
    pub fn cap(&self) -> Option<u64> {
        Some(self.max_output?.saturating_mul(self.choices.max(1)))
    }

    /// What to reserve for it. `usual_answer` is the output of one choice.
    pub fn expected_tokens(&self, usual_answer: u64) -> Tokens {
        let output = self.max_output.unwrap_or(usual_answer).saturating_mul(self.choices.max(1));
        Tokens { input: self.input, cached: 0, output }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Name {
    #[default]
    Other,
    /// Its value is no part of the prompt.
    Setting,
    /// Gemini's object of settings.
    Config,
    Role,
    Prompt,
    File,
    Schema,
    MaxOutput,
    Choices,
    Stream,
    Background,
}

impl Visitor for ModelRequest {
    type Name = Name;

    fn name(&self, key: &[u8], _: usize) -> Name {
        match key {
            b"model" | b"user" | b"metadata" | b"encoding_format" | b"safetySettings" => Name::Setting,
            b"generationConfig" | b"generation_config" => Name::Config,
            b"role" => Name::Role,
            b"input" | b"prompt" => Name::Prompt,
            b"data" | b"url" | b"image_url" | b"file_data" | b"signature" | b"encrypted_content" => Name::File,
            b"tools" | b"functions" => Name::Schema,
            b"max_tokens" | b"max_completion_tokens" | b"max_output_tokens" | b"maxOutputTokens" => Name::MaxOutput,
            b"n" | b"best_of" | b"candidateCount" | b"candidate_count" => Name::Choices,
            b"stream" => Name::Stream,
            b"background" => Name::Background,
            _ => Name::Other,
        }
    }

    fn scalar(&mut self, path: &[Name], text: &[u8]) {
        match path {
            [Name::MaxOutput] | [Name::Config, Name::MaxOutput] => {
                self.max_output = self.max_output.max(parse_cost(text))
            }
            [Name::Choices] | [Name::Config, Name::Choices] => {
                self.choices = self.choices.max(parse_cost(text).unwrap_or(1))
            }
            [Name::Stream] => self.is_streamed = text == b"true",
            [Name::Background] => self.is_background = text == b"true",
            // A prompt may be given as a list of token numbers.
            [Name::Prompt] => self.input += 1,
            _ => {}
        }
    }

    fn wants_string(&self, path: &[Name]) -> bool {
        path.first() != Some(&Name::Setting)
    }

    fn string(&mut self, path: &[Name], text: &Text) {
        self.input += match path {
            // The model sees a tool's schema with its keys and brackets.
            [Name::Schema, ..] => text.tokens() + TOKENS_PER_MESSAGE,
            [.., Name::Role] => text.tokens() + TOKENS_PER_MESSAGE - 1,
            [.., Name::File] if !text.has_space => text.tokens().min(TOKENS_PER_FILE),
            _ => text.tokens(),
        };
    }
}
