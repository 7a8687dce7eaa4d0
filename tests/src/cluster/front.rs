//! The k3s server address: k3s's own endpoints and the Kubernetes API on one TLS port.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::listeners::{Handler, MOST_SERVERS, server_ip};
use super::pki::Pki;
use super::supervisor::{Supervisor, User, failure};
use crate::api::https;
use crate::process::lock;

/// A request on its way through the front.
pub struct Passing<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    /// The user named by its client certificate, if it has one.
    pub user: Option<&'a str>,
    pub body: &'a [u8],
}

type Filter = Box<dyn FnMut(&Passing) -> bool + Send>;

pub struct Front {
    url: String,
    proxy: Arc<Proxy>,
    handler: Handler,
}

impl Drop for Front {
    /// The listeners' tasks hold the supervisor, which holds them.
    fn drop(&mut self) {
        self.proxy.supervisor.listeners.stop_all();
    }
}

struct Proxy {
    upstream: String,
    supervisor: Arc<Supervisor>,
    plain: reqwest::Client,
    /// Holds the certificate with which the API server lets it vouch for a user.
    vouching: reqwest::Client,
    outage: Mutex<Option<Filter>>,
    /// The URL of the one pod behind every Service.
    backend: Mutex<Option<String>>,
}

impl Front {
    pub(super) async fn start(upstream: &str, supervisor: Arc<Supervisor>, addresses: &[String]) -> Result<Self> {
        let pki = &supervisor.pki;
        let acceptor = acceptor(pki, addresses)?;
        let proxy = Arc::new(Proxy {
            upstream: upstream.to_owned(),
            plain: https(&pki.server.certificate, None)?,
            vouching: https(&pki.server.certificate, Some(&pki.request_header.client("system:auth-proxy", None)?))?,
            outage: Mutex::default(),
            backend: Mutex::default(),
            supervisor,
        });
        let shared = Arc::clone(&proxy);
        let handler: Handler = Arc::new(move |stream| Box::pin(Arc::clone(&shared).serve(acceptor.clone(), stream)));
        let url = format!("https://{}", proxy.supervisor.listeners.address(0));
        let front = Self { url, proxy, handler };
        front.start_server(0).await?;
        Ok(front)
    }

    /// Adds a k3s server, or brings one back. The first has the number 0, and runs from the start.
    pub async fn start_server(&self, server: usize) -> Result<()> {
        self.proxy.supervisor.listeners.start(server, Arc::clone(&self.handler)).await
    }

    /// Ends its connections, refuses new ones, and takes it off the list that k3s gives its agents.
    pub async fn stop_server(&self, server: usize) {
        self.proxy.supervisor.listeners.stop(server).await;
    }

    /// Leaves its address open, but never answers there, as behind a firewall that drops packets.
    pub async fn silence_server(&self, server: usize) -> Result<()> {
        self.proxy.supervisor.listeners.silence(server).await
    }

    pub fn server_url(&self, server: usize) -> String {
        format!("https://{}", self.proxy.supervisor.listeners.address(server))
    }

    /// Of the first server.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Answers 500 to every new request that `filter` selects, until [`Self::recover`].
    pub fn fail(&self, filter: impl FnMut(&Passing) -> bool + Send + 'static) {
        *lock(&self.proxy.outage) = Some(Box::new(filter));
    }

    /// Stands in for the service proxy's last hop, which the API server refuses to make to loopback.
    /// Whether a request may pass is still for the API server to say.
    pub fn proxy_services_to(&self, url: &str) {
        *lock(&self.proxy.backend) = Some(url.to_owned());
    }

    pub fn recover(&self) {
        *lock(&self.proxy.outage) = None;
    }
}

pub(super) fn acceptor(pki: &Pki, addresses: &[String]) -> Result<TlsAcceptor> {
    #[allow(deprecated, reason = "ring lacks post-quantum algorithms, which loopback can do without")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(pki.client.certificate.as_bytes())?)?;
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
    let mut names: Vec<_> = (0..MOST_SERVERS).map(|server| server_ip(server).to_string()).collect();
    names.push("localhost".to_owned());
    names.extend_from_slice(addresses);
    let serving = pki.server.server(&names)?;
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.allow_unauthenticated().build()?)
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(serving.certificate.as_bytes())?],
            PrivateKeyDer::from_pem_slice(serving.key.as_bytes())?,
        )?;
    Ok(Arc::new(config).into())
}

fn user_of(certificate: &CertificateDer) -> Option<User> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let subject = certificate.subject();
    Some(User {
        name: subject.iter_common_name().next()?.as_str().ok()?.to_owned(),
        groups: subject.iter_organization().filter_map(|group| Some(group.as_str().ok()?.to_owned())).collect(),
    })
}

impl Proxy {
    async fn serve(self: Arc<Self>, acceptor: TlsAcceptor, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let Ok(stream) = acceptor.accept(stream).await else { return };
        let user = stream.get_ref().1.peer_certificates().and_then(|chain| user_of(chain.first()?));
        let service = hyper::service::service_fn(|request| async {
            let answer = self.answer(request, user.as_ref()).await;
            Ok::<_, Infallible>(answer.unwrap_or_else(|error| failure(StatusCode::BAD_GATEWAY, &format!("{error:#}"))))
        });
        let _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: Request<Incoming>, user: Option<&User>) -> Result<Response> {
        let (request, body) = request.into_parts();
        let body = axum::body::to_bytes(Body::new(body), 16 << 20).await?;
        let (path, query) = (request.uri.path(), request.uri.query().unwrap_or_default());
        let passing = Passing {
            method: request.method.as_str(),
            path,
            query,
            user: user.map(|it| it.name.as_str()),
            body: &body,
        };
        if lock(&self.outage).as_mut().is_some_and(|filter| filter(&passing)) {
            return Ok(failure(StatusCode::INTERNAL_SERVER_ERROR, "etcdserver: request timed out"));
        }
        match path {
            _ if self.supervisor.setup.real_k3s.is_some() => self.forward(request, body, user).await,
            "/ping" => Ok("pong".into_response()),
            "/cacerts" => Ok(self.supervisor.pki.server.certificate.clone().into_response()),
            _ if path.starts_with("/v1-k3s/") => self.supervisor.answer(&request, &body, user).await,
            _ => self.forward(request, body, user).await,
        }
    }

    async fn forward(&self, mut request: Parts, body: Bytes, user: Option<&User>) -> Result<Response> {
        for header in ["host", "connection", "transfer-encoding", "x-remote-user", "x-remote-group"] {
            request.headers.remove(header);
        }
        let mut client = &self.plain;
        // A certificate wins over a token, so a node keeps working after its token has died.
        if let Some(user) = user {
            client = &self.vouching;
            request.headers.remove("authorization");
            request.headers.insert("x-remote-user", user.name.parse()?);
            for group in &user.groups {
                request.headers.append("x-remote-group", group.parse()?);
            }
        }
        let url = format!("{}{}", self.upstream, request.uri);
        let mut response = client.request(request.method, url).headers(request.headers).body(body).send().await?;
        let backend = lock(&self.backend).clone().filter(|_| response.status() == StatusCode::SERVICE_UNAVAILABLE);
        if let Some((backend, (_, path))) = backend.zip(request.uri.path().split_once("/proxy/")) {
            response = self.plain.get(format!("{backend}/{path}")).send().await?;
        }
        let mut response = Response::<reqwest::Body>::from(response).map(Body::new);
        response.headers_mut().remove("transfer-encoding");
        Ok(response)
    }
}
