//! Finds the cluster, and the way to it, as kubectl does.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::Uri;
use kube::Config;
use kube::client::ClientBuilder;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use tower::timeout::TimeoutLayer;

use super::Cluster;
use crate::text;

impl Cluster {
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>, deadline: Duration) -> Result<Self, String> {
        let mut config = find(kubeconfig, context).await.map_err(|error| {
            format!("no cluster to talk to: {}. Set KUBECONFIG, or pass --kubeconfig or --context", first_line(&error))
        })?;
        config.default_retry = false;
        let url = config.cluster_url.to_string();
        let unusable = |error: String| format!("cannot use the cluster at {url}: {}", first_line(&error));
        config.proxy_url = config.proxy_url.as_ref().map(proxy).transpose().map_err(unusable)?;
        let builder = ClientBuilder::try_from(config).map_err(|error| unusable(error.to_string()))?;
        // For the start of a watch, which kube would retry in silence. Other requests meet their own deadline first.
        let client = builder.with_layer(&TimeoutLayer::new(deadline.saturating_add(Duration::from_secs(1)))).build();
        Ok(Self { client, deadline, url })
    }
}

/// A parse error goes on to quote the file, credentials included.
fn first_line(error: &str) -> &str {
    error.lines().next().unwrap_or_default()
}

async fn find(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config, String> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect();
    let file = match kubeconfig {
        Some(path) => Kubeconfig::read_from(path).map_err(|error| error.to_string())?,
        None if !listed.is_empty() => merge(&listed)?,
        None => match Kubeconfig::read() {
            // Only when none was named: a mistyped path must not send writes to the cluster around the pod.
            Err(error) if context.is_none() => return Config::incluster().map_err(|_| error.to_string()),
            read => read.map_err(|error| error.to_string())?,
        },
    };
    let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(file, &options).await.map_err(|error| error.to_string())
}

/// Skips the files that do not exist, and no others: without a broken one, the next file's cluster would be used.
fn merge(paths: &[PathBuf]) -> Result<Kubeconfig, String> {
    let is_missing = |read: &Result<_, _>| match read {
        Err(KubeconfigError::ReadConfig(error, _)) => error.kind() == ErrorKind::NotFound,
        _ => false,
    };
    let files = paths.iter().map(Kubeconfig::read_from).filter(|read| !is_missing(read));
    let none = || format!("no file in KUBECONFIG exists ({})", text::list(paths.iter().map(|path| path.display())));
    files.reduce(|merged, next| merged?.merge(next?)).ok_or_else(none)?.map_err(|error| error.to_string())
}

/// Fills in the scheme and port that Go assumes and kube does not. No error quotes the URL, which may hold a password.
fn proxy(url: &Uri) -> Result<Uri, String> {
    let unusable = |why: &str| format!("its proxy {why}. Check proxy-url in the kubeconfig, and HTTPS_PROXY");
    let authority = url.authority().ok_or_else(|| unusable("has no host"))?;
    let complete = match url.scheme_str() {
        None => format!("http://{authority}"),
        Some("http" | "https") => return Ok(url.clone()),
        Some("socks5" | "socks5h") if authority.as_str().contains('@') => {
            return Err(unusable("is SOCKS5 with a login, which is not supported"));
        }
        Some("socks5" | "socks5h") => format!("socks5://{}:{}", authority.host(), authority.port_u16().unwrap_or(1080)),
        Some(_) => return Err(unusable("is not http, https or socks5")),
    };
    complete.parse().map_err(|_| unusable("is not a URL"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_gets_the_scheme_and_port_that_kubectl_assumes() {
        for (written, used) in [
            ("socks5://localhost", "socks5://localhost:1080/"),
            ("socks5h://[::1]:9000", "socks5://[::1]:9000/"),
            ("localhost:3128", "http://localhost:3128/"),
            ("https://me:secret@localhost", "https://me:secret@localhost/"),
        ] {
            assert_eq!(proxy(&written.parse().unwrap()).unwrap().to_string(), used);
        }
    }

    #[test]
    fn an_unusable_proxy_is_explained_without_its_password() {
        for (written, why) in [("socks5://me:secret@localhost", "login"), ("socks4://me:secret@localhost", "not http")]
        {
            let error = proxy(&written.parse().unwrap()).unwrap_err();
            assert!(error.contains(why) && !error.contains("secret"), "{error}");
        }
    }
}
