//! Resident memory for each HTTP/1.1 connection that has carried a request and is now idle.

use lameduck::Result;

use crate::server::Peer;
use crate::table;

const CONNECTIONS: usize = 8000;

pub(crate) fn measure() -> Result {
    table::head("Measure", &[&["ratio"][..], &Peer::NAMES].concat());
    let results = table::interleave(3, &Peer::ALL, |peer| {
        let server = peer.start()?;
        let _warm = server.idle_connections(1000)?;
        let before = server.resident_kib()?;
        let _idle = server.idle_connections(CONNECTIONS)?;
        Ok((server.resident_kib()? - before) / CONNECTIONS as f64)
    })?;
    table::compare("KiB per idle connection", &results, 1);
    Ok(())
}
