//! The stage for `buffer_request`. It receives the whole body before the request takes a place at its upstream.

use std::path::PathBuf;

use crate::features::phases::{Exchange, Stage};
use crate::http::Answer;

pub struct BufferRequest<S> {
    /// Where large bodies are kept. `None` if the route streams its requests.
    pub folder: Option<PathBuf>,
    pub next: S,
}

impl<S: Stage> Stage for BufferRequest<S> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        // A gRPC body may be a stream that does not end until it is answered.
        if let Some(folder) = &self.folder
            && !exchange.request_body.is_empty()
            && !exchange.request.is_grpc
        {
            let buffered = Box::pin(exchange.request_body.buffer(folder)).await;
            exchange.read_clock();
            buffered?;
        }
        self.next.call(exchange).await
    }
}
