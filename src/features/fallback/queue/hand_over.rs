//! Passes the queue to the process that takes over. Only one process can have the database open, so the old one then
//! asks the new one on behalf of the requests that it still serves.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::marks::Marks;
use super::peers::Summary;
use super::{Queue, Record};
use crate::net::rpc::{self, Frame, Replies, Service};
use crate::policy::Micros;

#[derive(Serialize, Deserialize)]
pub(super) enum QueueCall {
    /// The request is the frame's attachment.
    Store {
        record: Box<Record>,
        most: u64,
    },
    LookUp {
        ticket: String,
    },
    HoldsUp {
        awaited: Vec<u64>,
    },
    Expedite {
        awaited: Vec<u64>,
    },
    OvertakeDeadLetters {
        awaited: Vec<u64>,
    },
}

impl QueueCall {
    pub fn into_frame(self, attachment: Vec<u8>) -> Frame {
        Frame::new(Service::Queue, &self, attachment)
    }
}

impl Queue {
    /// Closes the database and runs `switch`, in which the other process opens it. Requests that need the queue wait
    /// meanwhile. If `switch` fails, the database is opened here again. No delivery may be under way.
    pub fn hand_over(&self, successor: &Arc<rpc::Client>, switch: impl FnOnce() -> Result<()>) -> Result<()> {
        // After a failed write, the whole file is checked. That must not be waited for under the lock, which stops workers.
        self.database.flush();
        let _switching = self.switching.write();
        self.database.release();
        if let Err(error) = switch() {
            successor.close();
            self.database.reclaim();
            return Err(error);
        }
        _ = self.successor.set(successor.clone());
        // The successor now keeps the order across the fleet.
        self.peers.hear(Summary::default(), false);
        Ok(())
    }

    /// Opens a queue that was made by [`Self::standby`], once the old process has closed it.
    pub fn take_over(&self) -> Result<()> {
        self.database.take_over()
    }

    /// Has the successor answer, or runs `here` if there is none.
    pub(super) fn here_or_at_successor<T: serde::de::DeserializeOwned>(
        &self,
        call: impl FnOnce() -> QueueCall,
        here: impl FnOnce() -> T,
    ) -> T {
        let _switching = self.switching.read();
        let answer = self.successor.get().and_then(|successor| successor.call(call().into_frame(Vec::new())).ok());
        answer.unwrap_or_else(here)
    }

    /// Answers a call from the process that this one took over from. Call this within a runtime's context.
    pub fn answer(self: &Arc<Self>, frame: Frame, replies: &Replies) -> io::Result<()> {
        let (id, marks) = (frame.id, |awaited: Vec<u64>| Marks { awaited: awaited.into(), ..Marks::default() });
        match frame.message()? {
            QueueCall::Store { record, most } => {
                let (queue, replies, is_ordered) = (self.clone(), replies.clone(), record.method != "POST");
                let stored = self.store(*record, frame.attachment, most);
                tokio::spawn(async move {
                    let number = stored.await;
                    queue.arrivals.notify_one();
                    if number.is_some() && is_ordered {
                        queue.peers.spread().await;
                    }
                    replies.send(id, &number);
                });
            }
            QueueCall::LookUp { ticket } => replies.send(id, &self.look_up(&ticket).map_err(|why| why.to_string())),
            QueueCall::HoldsUp { awaited } => {
                let marks = marks(awaited);
                replies.send(id, &(self.holds_up(&marks) || self.peers.hold_up(&marks, Micros::MAX)));
            }
            QueueCall::Expedite { awaited } => {
                replies.send(id, &self.expedite(&marks(awaited)));
                self.urgency.notify_waiters();
            }
            QueueCall::OvertakeDeadLetters { awaited } => {
                self.overtake_dead_letters(marks(awaited));
                replies.send(id, &());
            }
        }
        Ok(())
    }
}
