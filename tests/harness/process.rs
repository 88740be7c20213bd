use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

/// Runs a shell command when this process ends, however it ends: the pipe that it waits on closes then.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn new(command: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        let script = format!("trap '' INT TERM HUP; read -r _; {command} \"$0\"");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).arg(argument).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().expect("sh"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A child that is killed when it is dropped, and also if this process is killed.
pub struct Process {
    child: Child,
    log: PathBuf,
    watchdog: Option<Watchdog>,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let watchdog = Some(Watchdog::new("kill -9", child.id().to_string()));
        Self { child, log: log.into(), watchdog }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into()
    }

    pub fn log_tail(&self) -> String {
        tail(&self.log, 25)
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap();
        self.watchdog.take_if(|_| status.is_some());
        status
    }

    pub fn assert_running(&mut self) {
        if let Some(status) = self.exited() {
            panic!("{} ends with {status}:\n{}", self.log.display(), self.log_tail());
        }
    }

    pub fn terminate(&mut self) -> ExitStatus {
        assert!(Command::new("sh").args(["-c", "kill $0", &self.id().to_string()]).status().unwrap().success());
        super::eventually(|| self.exited().ok_or("it runs on after SIGTERM".into()))
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.watchdog = None;
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns the last lines of a log, or nothing if it has not been written.
pub(super) fn tail(log: &Path, lines: usize) -> String {
    let bytes = std::fs::read(log).unwrap_or_default();
    let log = String::from_utf8_lossy(&bytes);
    log.lines().skip(log.lines().count().saturating_sub(lines)).collect::<Vec<_>>().join("\n")
}

/// A port below the ephemeral range, so that no outgoing connection takes it before its server has started.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate =
        || (12_000 + (std::process::id() % 20 * 1000 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(candidate)
        .take(20_000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("a free port")
}
