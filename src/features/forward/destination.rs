//! Where a request ends up: at an upstream, or at an answer from the file.

use http::header::LOCATION;

use crate::config::messages::FixedAnswer;
use crate::config::routes::Redirect;
use crate::features::phases::{Exchange, Stage};
use crate::http::routing::template::Variables;
use crate::http::{Answer, Cause, Response, headers};

pub enum Destination<S> {
    Upstream(S),
    Respond(FixedAnswer),
    Redirect(Redirect),
}

impl<S: Stage> Stage for Destination<S> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        match self {
            Self::Upstream(stages) => stages.call(exchange).await,
            Self::Respond(answer) => Ok(response_of(answer)),
            Self::Redirect(redirect) => redirect_for(redirect, exchange),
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

fn redirect_for(redirect: &Redirect, exchange: &Exchange) -> Answer {
    let location = Variables::new(&exchange.route.config, exchange.request).location(redirect)?;
    let mut response = Response::default();
    *response.status_mut() = redirect.status;
    response.headers_mut().insert(LOCATION, location.try_into().map_err(|_| Cause::BadTarget)?);
    Ok(response)
}
