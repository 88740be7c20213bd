//! The way to the API server, and the operator's own port.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

/// A kubeconfig for a loopback port at which nothing listens, and that port's address.
pub fn dead_end(folder: &Path, name: &str) -> (PathBuf, String) {
    let (path, url) = (folder.join(name), format!("http://127.0.0.1:{}", free_port()));
    let config = json!({
        "current-context": name, "clusters": [{"name": name, "cluster": {"server": url}}],
        "users": [{"name": name, "user": {}}], "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    });
    std::fs::write(&path, config.to_string()).unwrap();
    (path, url)
}

fn binary(kubeconfigs: &[&PathBuf]) -> Command {
    let mut command = Command::new(Operator::binary());
    command.env_clear().env("KUBECONFIG", std::env::join_paths(kubeconfigs).unwrap());
    command
}

#[test]
fn a_missing_file_in_kubeconfig_is_skipped_and_a_broken_one_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let [(first, first_url), (second, second_url)] = ["first", "second"].map(|name| dead_end(folder.path(), name));
    let [missing, empty, broken] = ["missing", "empty", "broken"].map(|name| folder.path().join(name));
    std::fs::write(&empty, "").unwrap();
    std::fs::write(&broken, format!("users: [{SECRET}")).unwrap();
    for (list, flags, expected) in [
        (&[&missing, &empty, &PathBuf::new(), &first, &second][..], &[][..], first_url.as_str()),
        (&[&first, &missing, &second], &["--context=second"], &second_url),
        (&[&missing], &[], "no file in KUBECONFIG exists"),
        (&[&broken, &first], &[], "no cluster to talk to"),
    ] {
        let ran = run(binary(list).arg("import").args(flags), "");
        assert_has(&ran.err, &[expected]);
        assert!(!ran.err.contains(SECRET), "{ran:?}");
    }
}

/// A SOCKS5 proxy that knows the name `private.invalid`, as a bastion knows a private endpoint. It leads only to `to`.
fn bastion(to: String) -> String {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("socks5://{}", listener.local_addr().unwrap());
    let relay = async |mut client: tokio::net::TcpStream, to: String| {
        let mut greeting = [0; 3];
        client.read_exact(&mut greeting).await?;
        client.write_all(&[5, 0]).await?;
        let mut request = [0; 22];
        client.read_exact(&mut request).await?;
        assert_eq!(&request, b"\x05\x01\x00\x03\x0fprivate.invalid\x01\xbb");
        client.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await?;
        tokio::io::copy_bidirectional(&mut client, &mut tokio::net::TcpStream::connect(to).await?).await
    };
    RUNTIME.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, to.clone()));
        }
    });
    url
}

#[test]
fn a_private_endpoint_is_reached_through_a_socks5_proxy() {
    let world = World::on(Plane::start(&[]), V1_14).with_karpenter();
    world.api.apply("git", &world.manifest("behind-the-bastion", none())).unwrap();
    let proxy = bastion(world.url.replace("https://", ""));
    let import = |edit: Value, https_proxy: &str| {
        let mut config = read_yaml(world.kubeconfig("https://private.invalid", &world.token, "default")).remove(0);
        let cluster = &mut config["clusters"][0]["cluster"];
        *cluster = merged(merged(cluster.take(), json!({"tls-server-name": "127.0.0.1"})), edit);
        let path = world.file("kubeconfig", &config.to_string());
        run(binary(&[&path]).env("HTTPS_PROXY", https_proxy).args(["import", "--request-timeout=30"]), "").ok()
    };
    assert_has(&import(json!({"proxy-url": proxy}), ""), &["name: behind-the-bastion"]);
    assert_has(&import(none(), &proxy), &["name: behind-the-bastion"]);
}

/// The operator with no cluster in reach, its address, and what must outlive it.
fn serving() -> (Process, String, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = binary(&[&dead_end(folder.path(), "none").0]);
    let process = Process::spawn(command.args(["run", "--listen", &address]), &folder.path().join("log"));
    until(|| TcpStream::connect(&address), Result::is_ok).unwrap();
    (process, address, folder)
}

fn send(address: &str, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

/// What the server says before it closes the connection, which it must by `deadline`.
#[track_caller]
fn last_words(mut stream: &TcpStream, deadline: Instant) -> String {
    stream.set_read_timeout(Some(deadline.duration_since(Instant::now()).max(Duration::from_millis(1)))).unwrap();
    let mut answer = String::new();
    match stream.read_to_string(&mut answer) {
        Err(error) if error.kind() != ErrorKind::ConnectionReset => panic!("still open after {answer:?}: {error}"),
        _ => answer,
    }
}

const PROBE: &str = "GET /healthz HTTP/1.1\r\nHost: keeper\r\n\r\n";

#[test]
fn idle_half_sent_and_unused_connections_are_closed_within_30_seconds() {
    let (mut operator, address, _folder) = serving();
    let deadline = Instant::now() + Duration::from_secs(30);
    let no_body = PROBE.replace("Host", "Content-Length: 9\r\nHost");
    let streams = [PROBE, &no_body, "GET /healthz HTTP/1.1\r\nHo", ""].map(|text| send(&address, text));
    assert_eq!(streams.map(|stream| last_words(&stream, deadline).contains("200 OK")), [true, true, false, false]);
    operator.assert_running();
}

#[test]
fn a_crowd_of_unused_connections_gives_way_to_a_probe() {
    let (_operator, address, _folder) = serving();
    // Sooner than any of them would be closed for its age.
    let deadline = Instant::now() + Duration::from_secs(14);
    let crowd: Vec<_> = (0..140).map(|_| send(&address, "")).collect();
    assert_has(&last_words(&send(&address, PROBE), deadline), &["200 OK"]);
    assert_eq!(last_words(&crowd[0], deadline), "");
}
