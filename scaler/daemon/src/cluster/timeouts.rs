//! Makes every request to the API server end. kube's own read timeout is one for all, so it has to outlast a watch.

use std::time::Duration;

use axum::{
    BoxError,
    body::Body,
    http::{Request, Response, Uri},
};
use futures::{StreamExt, stream};
use kube::Client;
use tokio::time::{Instant, timeout};

/// For an answer to begin, and between two parts of it. An admission webhook may take ten seconds by default.
const PATIENCE: Duration = Duration::from_secs(20);
/// A watch may be silent until the API server ends it. One second later kube would resume it without a word.
const WATCH_MARGIN: Duration = Duration::from_secs(4);
/// For a whole answer, however steadily it arrives. No watch asks for more.
const LONGEST: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
#[error("the API server has sent nothing for {} seconds", .0.as_secs())]
pub struct Silence(pub Duration);

pub fn with_timeouts(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(tower::service_fn(move |request| send(client.clone(), request)), namespace)
}

async fn send(client: Client, request: Request<kube::client::Body>) -> Result<Response<Body>, BoxError> {
    let patience = watch_duration(request.uri()).map_or(PATIENCE, |duration| duration + WATCH_MARGIN);
    let response = timeout(PATIENCE, client.send(request)).await.map_err(|_| Silence(PATIENCE))??;
    Ok(response.map(|body| limited(Body::new(body), patience)))
}

fn watch_duration(uri: &Uri) -> Option<Duration> {
    let seconds = uri.query()?.split('&').find_map(|pair| pair.strip_prefix("timeoutSeconds="))?;
    seconds.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()))
}

fn limited(body: Body, patience: Duration) -> Body {
    let deadline = Instant::now() + LONGEST;
    Body::from_stream(stream::try_unfold(body.into_data_stream(), move |mut parts| async move {
        if Instant::now() > deadline {
            return Err(BoxError::from(format!("the API server's answer takes over {} seconds", LONGEST.as_secs())));
        }
        let part = timeout(patience, parts.next()).await.map_err(|_| Silence(patience))?;
        Ok(part.transpose()?.map(|part| (part, parts)))
    }))
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::pending};

    use k8s_openapi::api::core::v1::Pod;
    use kube::{Api, api::WatchParams};
    use tokio::time::sleep;

    use super::*;
    use crate::testing::client;

    /// Answers with `parts` spaces, `pause` seconds apart, and then with a pod.
    fn slow_pods(parts: usize, pause: u64) -> Api<Pod> {
        Api::default_namespaced(with_timeouts(client(move |_| async move {
            let text = stream::repeat(" ").take(parts).chain(stream::iter(["{}"]));
            Response::new(Body::from_stream(text.then(move |part| async move {
                sleep(Duration::from_secs(pause)).await;
                Ok::<_, Infallible>(part)
            })))
        })))
    }

    async fn failure<T: std::fmt::Debug>(request: impl Future<Output = kube::Result<T>>) -> (u64, String) {
        let began = Instant::now();
        let error = request.await.unwrap_err();
        (began.elapsed().as_secs(), error.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_gets_no_answer_ends() {
        let pods = Api::<Pod>::default_namespaced(with_timeouts(client(|_| pending())));
        let (seconds, error) = failure(pods.create(&Default::default(), &Pod::default())).await;
        assert!(seconds == 20 && error.contains("has sent nothing for 20 seconds"), "{seconds}: {error}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_answer_arrives_but_one_that_stalls_or_never_ends_fails() {
        slow_pods(5, 15).get("web").await.unwrap();
        assert_eq!(failure(slow_pods(5, 1000).get("web")).await.0, 20);
        assert_eq!(failure(slow_pods(usize::MAX, 15).get("web")).await.0, 315);
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_may_be_silent_for_as_long_as_it_asked_to_last() {
        let mut events = slow_pods(1, 1000).watch(&WatchParams::default().timeout(60), "1").await.unwrap().boxed();
        assert_eq!(failure(async { events.next().await.unwrap() }).await.0, 64);
    }
}
