//! A `kube::Client` that reaches the API server in memory, and the faults on the way.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use kube::client::Body;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    api::{Answer, Fault, Refusal, Request},
    history, invariants,
    world::Shared,
};

const ONE_WAY: Duration = Duration::from_millis(3);

type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// `process` is cancelled when the client's process dies. Its tasks may linger, but send nothing more.
pub fn connect(world: &Shared, user: &str, process: &CancellationToken) -> kube::Client {
    let (world, user, process) = (world.clone(), user.to_owned(), process.clone());
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let (world, user, process) = (world.clone(), user.clone(), process.clone());
        async move {
            if process.is_cancelled() {
                return std::future::pending().await;
            }
            let (head, body) = request.into_parts();
            let request = Request::parse(&user, &head, &body.collect_bytes().await.map_err(io::Error::other)?);
            // What has been sent arrives, even if its sender no longer waits.
            tokio::spawn(exchange(world, request, process)).await?
        }
    });
    kube::Client::new(service, "default")
}

async fn exchange(world: Shared, request: Request, sender: CancellationToken) -> io::Result<Response> {
    // Left unanswered, since the records of such a loop would fill the memory before the run could fail.
    if invariants::is_flooded(&mut world.lock()) {
        return std::future::pending().await;
    }
    let fault = world.lock().api.faults.as_mut().and_then(|rule| rule(&request));
    if let Some(fault) = fault {
        history::note(format!("fault: {fault:?} for {request}"));
    }
    match fault {
        Some(Fault::Hang) => return std::future::pending().await,
        Some(Fault::ArriveLate(delay)) => sleep(delay).await,
        _ => sleep(ONE_WAY).await,
    }
    let answer = match fault {
        Some(Fault::Refuse(code)) => Refusal::new(code, "the server is unable to handle the request").into(),
        _ => {
            let mut world = world.lock();
            if fault == Some(Fault::Conflict) {
                world.api.write_first(&request);
            }
            invariants::check_write(&mut world, &request);
            world.api.serve(request)
        }
    };
    match fault {
        Some(Fault::LoseAnswer) => return Err(io::ErrorKind::ConnectionReset.into()),
        Some(Fault::KillSender) => sender.cancel(),
        Some(Fault::AnswerLate(delay)) => sleep(delay).await,
        _ => {}
    }
    Ok(respond(world, answer))
}

fn respond(world: Shared, answer: Answer) -> Response {
    let (code, body) = match answer {
        Answer::Object(code, object) => {
            let bytes = Bytes::from(serde_json::to_vec(&object).unwrap());
            (code, Full::new(bytes).map_err(|never| match never {}).boxed_unsync())
        }
        Answer::Stream(watch) => {
            let lines = stream::unfold((watch, world), |(mut watch, world)| async move {
                let line = watch.next(|resource| world.lock().api.lag(resource)).await?;
                Some((line, (watch, world)))
            });
            (200, StreamBody::new(lines.fuse().map_ok(|line| Frame::data(Bytes::from(line)))).boxed_unsync())
        }
    };
    http::Response::builder().status(code).header("content-type", "application/json").body(body).unwrap()
}
