//! One key in etcd, through its JSON gateway. The key is on a lease, so that it goes even if the
//! process is killed.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lameduck::CancellationToken;
use reqwest::{Client, Result, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::sleep;

const LEASE: Duration = Duration::from_secs(10);
const REQUEST_LIMIT: Duration = Duration::from_secs(2);

pub(crate) struct Listing {
    client: Client,
    etcd: String,
    key: String,
    address: String,
    /// The lease's id, between joining and leaving. Held through each request, so that a renewal
    /// cannot list the service again after it has left.
    lease: Mutex<Option<Value>>,
}

impl Listing {
    pub(crate) fn new(etcd: &str, directory: &str, address: String) -> Result<Self> {
        Ok(Self {
            client: Client::builder().timeout(REQUEST_LIMIT).build()?,
            etcd: etcd.trim_end_matches('/').into(),
            key: format!("{directory}/{address}"),
            address,
            lease: Mutex::default(),
        })
    }

    pub(crate) async fn join(&self) -> Result<()> {
        let mut lease = self.lease.lock().await;
        self.put(lease.insert(self.grant().await?)).await
    }

    pub(crate) async fn leave(&self) -> Result<()> {
        let Some(id) = self.lease.lock().await.take() else {
            return Ok(());
        };
        match self.call("lease/revoke", json!({ "ID": id })).await {
            Err(error) if error.status() != Some(StatusCode::NOT_FOUND) => Err(error),
            _ => Ok(()),
        }
    }

    /// Renews the lease until `stop`. An etcd that is down is no reason to stop serving.
    pub(crate) async fn keep_alive(&self, stop: CancellationToken) {
        while stop.run_until_cancelled(sleep(LEASE / 3)).await.is_some() {
            if let Err(error) = self.renew().await {
                tracing::warn!(%error, "could not renew the etcd lease");
            }
        }
    }

    async fn renew(&self) -> Result<()> {
        let mut lease = self.lease.lock().await;
        let Some(id) = &*lease else { return Ok(()) };
        let renewed = self.call("lease/keepalive", json!({ "ID": id })).await?;
        if renewed["result"]["TTL"].is_null() {
            // It ran out. The old id stays until the key is back, so that a failure is retried.
            let id = self.grant().await?;
            self.put(&id).await?;
            *lease = Some(id);
        }
        Ok(())
    }

    async fn grant(&self) -> Result<Value> {
        let lease = self.call("lease/grant", json!({ "TTL": LEASE.as_secs() }));
        Ok(lease.await?["ID"].take())
    }

    async fn put(&self, lease: &Value) -> Result<()> {
        let [key, value] = [&self.key, &self.address].map(|text| BASE64_STANDARD.encode(text));
        let entry = json!({ "key": key, "value": value, "lease": lease });
        self.call("kv/put", entry).await.map(drop)
    }

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let url = format!("{}/v3/{method}", self.etcd);
        let response = self.client.post(url).json(&request).send().await?;
        response.error_for_status()?.json().await
    }
}
