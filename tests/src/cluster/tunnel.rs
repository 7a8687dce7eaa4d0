//! The API server's way to kubelets. As in k3s it is an egress proxy, so the API server never dials a node's address.
//! This one ends every connection itself, and answers requests for logs.

use std::convert::Infallible;
use std::path::Path;

use anyhow::{Context, Result};
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::api::Api;
use crate::json::Json;
use crate::process::{Task, write};

pub const CONFIG: &str = "egress.json";
const SOCKET: &str = "egress.sock";

/// `folder` is the API server's working directory.
pub fn start(folder: &Path, acceptor: TlsAcceptor, admin: &Api) -> Result<Task> {
    let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": SOCKET}}});
    let config = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    });
    write(&folder.join(CONFIG), config.to_string())?;
    let (listener, admin) = (UnixListener::bind(folder.join(SOCKET))?, admin.clone());
    Ok(Task::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(serve(stream, acceptor.clone(), admin.clone()));
            while connections.try_join_next().is_some() {}
        }
    }))
}

async fn serve(stream: UnixStream, acceptor: TlsAcceptor, admin: Api) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let admin = &admin;
    let service = hyper::service::service_fn(|request: Request<Incoming>| async move {
        let log = log(admin, request.uri().path()).await;
        Ok::<_, Infallible>(log.map_err(|error| (StatusCode::NOT_FOUND, format!("{error:#}"))).into_response())
    });
    let stream = TokioIo::new(acceptor.accept(stream).await?);
    Ok(hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await?)
}

/// No container starts, so only `echo` is known to print anything.
async fn log(admin: &Api, path: &str) -> Result<String> {
    let names = path.strip_prefix("/containerLogs/").and_then(|names| names.rsplit_once('/'));
    let (pod, container) = names.context("no container runs in the lab")?;
    let pod = admin.get("pods", pod).await?.context("there is no such pod")?;
    let container = pod["spec"]["containers"].items().iter().find(|it| it["name"] == container);
    let words: Vec<_> =
        container.context("there is no such container")?["args"].items().iter().map(Json::text).collect();
    Ok(match words.split_first() {
        Some((&"echo", words)) => words.join(" ") + "\n",
        _ => String::new(),
    })
}
