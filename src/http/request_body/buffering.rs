//! Receives a whole body before any of it is sent on.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::path::Path;

use super::{RequestBody, State};
use crate::http::Cause;
use crate::http::spool::{CHUNK_BYTES, Spool};
use crate::telemetry::logging::Throttle;

/// The largest body that is buffered on a route with no `max_body_size`.
const DEFAULT_MAX_SIZE: u64 = 1 << 30;

impl RequestBody {
    /// After this the body has a known length, and can be sent any number of times. One that is larger than what is
    /// kept in memory goes to a file in `folder`.
    pub async fn buffer(&self, folder: &Path) -> Result<(), Cause> {
        let Some(shared) = &self.0 else { return Ok(()) };
        self.inspect(|_| ()).await?;
        if !self.can_send() {
            return Err(self.fault().unwrap_or(Cause::ConnectionLost));
        }
        if self.is_arriving() {
            shared.borrow_mut().cap_size()?;
            let spool = spool_rest(shared, folder).await?;
            shared.borrow_mut().spool = Some(spool);
        }
        let mut state = shared.borrow_mut();
        state.length = Some(state.received);
        Ok(())
    }
}

async fn spool_rest(shared: &RefCell<State>, folder: &Path) -> Result<Spool, Cause> {
    let on_disk = |error| shared.borrow_mut().fail_on_disk(&error);
    let mut spool = Spool::create(folder).await.map_err(on_disk)?;
    let mut chunk = std::mem::take(&mut shared.borrow_mut().kept);
    while let Some(data) = poll_fn(|cx| shared.borrow_mut().poll_client(cx)).await? {
        chunk.extend_from_slice(&data);
        if chunk.len() >= CHUNK_BYTES {
            spool.append(std::mem::take(&mut chunk)).await.map_err(on_disk)?;
        }
    }
    spool.append(chunk).await.map_err(on_disk)?;
    Ok(spool)
}

impl State {
    fn cap_size(&mut self) -> Result<(), Cause> {
        let Some(client) = &mut self.client else { return Ok(()) };
        let most = *client.rules.max_size.get_or_insert(DEFAULT_MAX_SIZE);
        if self.length.is_some_and(|length| length > most) { Err(Cause::BodyTooLarge) } else { Ok(()) }
    }

    pub(super) fn fail_on_disk(&mut self, error: &io::Error) -> Cause {
        static WARNINGS: Throttle = Throttle::new();
        if WARNINGS.is_due() {
            tracing::warn!("cannot buffer a request's body in `state_dir`: {error}");
        }
        (self.fault, self.client) = (Some(Cause::Overloaded), None);
        Cause::Overloaded
    }
}
