//! Passes status lookups for requests on another gateway's queue from the workers to the fleet's task.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::base::clock;
use crate::policy::{Micros, SECOND};

pub const PATIENCE: Micros = 3 * SECOND;
const MAX_QUESTIONS: usize = 64;

/// What a ticket's `Location` shows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shown {
    pub route: String,
    pub json: String,
}

/// The answer is `None` for a ticket that its queue does not know.
pub struct Question {
    pub ticket: String,
    pub reply_to: oneshot::Sender<Option<Shown>>,
}

#[derive(Default)]
pub struct Relay(pub Mutex<Vec<Question>>);

impl Relay {
    /// `None` if no answer came.
    pub async fn ask(&self, ticket: &str) -> Option<Option<Shown>> {
        let (reply_to, reply) = oneshot::channel();
        {
            let mut questions = self.0.lock();
            questions.retain(|question| !question.reply_to.is_closed());
            if questions.len() >= MAX_QUESTIONS {
                return None;
            }
            questions.push(Question { ticket: ticket.to_owned(), reply_to });
        }
        clock::within(PATIENCE, reply).await?.ok()
    }
}
