//! Where a request ends up: at an upstream, or at an answer from the file.

use crate::config::messages::FixedAnswer;
use crate::features::phases::{Exchange, Stage};
use crate::http::{Answer, Response, headers};

pub enum Destination<S> {
    Upstream(S),
    Respond(FixedAnswer),
}

impl<S: Stage> Stage for Destination<S> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        match self {
            Self::Upstream(stages) => stages.call(exchange).await,
            Self::Respond(answer) => Ok(response_of(answer)),
        }
    }
}

fn response_of(answer: &FixedAnswer) -> Response {
    let mut response = Response::new(answer.body.clone().into());
    *response.status_mut() = answer.status;
    *response.headers_mut() = headers::spare_map();
    for (name, value) in &answer.headers {
        response.headers_mut().append(name, value.clone());
    }
    response
}
