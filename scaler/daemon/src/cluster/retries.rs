//! Repeats the reads that the API server puts off. kube's own retries would also repeat a refused eviction.

use std::time::Duration;

use axum::http::{Method, Request, Response, StatusCode};
use kube::{Client, client::Body};
use tokio::time::sleep;

const RETRIES: usize = 10;
/// What the API server asks for while it fills a cache, as it does after a start and for a new CRD.
const PAUSE: Duration = Duration::from_secs(1);

/// For commands, which end at their first error, and for watches. The scaler's other reads must not hold up its loop.
pub fn with_retried_reads(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(tower::service_fn(move |request| send(client.clone(), request)), namespace)
}

async fn send(client: Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let retries = if head.method == Method::GET { RETRIES } else { 0 };
    for _ in 0..retries {
        let response = client.send(Request::from_parts(head.clone(), Body::empty())).await?;
        if response.status() != StatusCode::TOO_MANY_REQUESTS {
            return Ok(response);
        }
        sleep(PAUSE).await;
    }
    client.send(Request::from_parts(head, body)).await
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::Api;
    use tokio::time::Instant;

    use super::*;
    use crate::testing::client;

    fn pods_after(seconds: u64) -> Api<Pod> {
        let ready_at = Instant::now() + Duration::from_secs(seconds);
        Api::default_namespaced(with_retried_reads(client(move |_| async move {
            let code = if Instant::now() < ready_at { 429 } else { 200 };
            Response::builder().status(code).body("{}".into()).unwrap()
        })))
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_waits_for_a_busy_api_server_but_not_for_ever() {
        pods_after(3).get("web").await.unwrap();
        let began = Instant::now();
        pods_after(60).get("web").await.unwrap_err();
        assert_eq!(began.elapsed().as_secs(), 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_is_sent_once() {
        pods_after(1).create(&Default::default(), &Pod::default()).await.unwrap_err();
    }
}
