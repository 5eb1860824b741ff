//! The kinds of traffic, and the load generators that send them.

use std::path::Path;
use std::process::Command;

use lameduck::Result;

use crate::server::{Peer, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Kept,
    Fresh,
    Http2,
    Grpc,
}

impl Traffic {
    pub(crate) const ALL: [Self; 4] = [Self::Kept, Self::Fresh, Self::Http2, Self::Grpc];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Kept => "HTTP/1.1, kept",
            Self::Fresh => "HTTP/1.1, fresh",
            Self::Http2 => "HTTP/2",
            Self::Grpc => "gRPC",
        }
    }

    /// The first so many of [`Peer::ALL`] serve it.
    pub(crate) fn peers(self) -> &'static [Peer] {
        match self {
            Self::Grpc => &Peer::ALL[..2],
            _ => &Peer::ALL,
        }
    }
}

/// Runs h2load with `arguments` against `server`, and returns what it printed.
pub(crate) fn h2load(
    traffic: Traffic,
    server: &Server,
    folder: &Path,
    arguments: &[&str],
) -> Result<String> {
    let mut h2load = Command::new("h2load");
    h2load.current_dir(folder).args(arguments);
    if traffic == Traffic::Grpc {
        // An empty message, which asks about the whole server.
        std::fs::write(folder.join("message"), [0; 5])?;
        h2load.args(["-d", "message", "-H", "content-type: application/grpc"]);
        let method = "grpc.health.v1.Health/Check";
        h2load.args([
            "-H",
            "te: trailers",
            &format!("http://{}/{method}", server.grpc),
        ]);
    } else {
        h2load.arg(format!("http://{}/work", server.http));
    }
    let output = output(&mut h2load)?;
    match output.contains(" 0 failed, 0 errored") {
        true => Ok(output),
        false => Err(format!("requests failed:\n{output}").into()),
    }
}

pub(crate) fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    match command.output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8(output.stdout)?),
        Ok(output) => Err(format!("{program:?} ended with {}", output.status).into()),
        Err(error) => Err(format!("{program:?}: {error}").into()),
    }
}

pub(crate) fn word_after<'a>(text: &'a str, label: &str) -> Result<&'a str> {
    let rest = text.split_once(label).map(|(_, rest)| rest);
    let word = rest.and_then(|rest| rest.split_whitespace().next());
    word.ok_or_else(|| format!("no {label:?} in:\n{text}").into())
}

pub(crate) fn number_after(text: &str, label: &str) -> Result<f64> {
    Ok(word_after(text, label)?.parse()?)
}
