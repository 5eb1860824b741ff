//! Output that is still queued at the stop.

use lameduck::{Builder, Report};
use lameduck_kafka::flush_on_close;
use rdkafka::ClientConfig;
use rdkafka::producer::{
    BaseRecord, DefaultProducerContext, FutureProducer, FutureRecord, ThreadedProducer,
};

use crate::harness::{Topic, short_deadline, stop};

/// Settings under which nothing is sent unless it is flushed.
fn lingering(topic: &Topic) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", topic.mock().bootstrap_servers());
    config.set("linger.ms", "120000");
    config
}

async fn produce_and_stop(topic: &Topic, builder: Builder) -> Report {
    let producer: FutureProducer = lingering(topic).create().unwrap();
    let service = builder.start(async move |app| {
        flush_on_close(&app, "events", producer.clone());
        app.spawn("last words", async move |stop| {
            stop.cancelled().await;
            for _ in 0..100 {
                let record = FutureRecord::<(), _>::to("t").payload("message");
                drop(producer.send_result(record).unwrap());
            }
        });
        Ok(())
    });
    assert!(service.ready().await);
    stop(service).await
}

#[tokio::test]
async fn what_is_produced_just_before_the_stop_is_delivered() {
    let topic = Topic::on_mock(1);
    let report = produce_and_stop(&topic, Builder::new()).await;
    assert!(report.is_clean(), "{report}");
    assert_eq!(topic.length(0), 100);
}

#[tokio::test]
async fn a_threaded_producer_is_flushed_too() {
    let topic = Topic::on_mock(1);
    let producer: ThreadedProducer<DefaultProducerContext> = lingering(&topic).create().unwrap();
    let service = Builder::new().start(async move |app| {
        flush_on_close(&app, "events", producer.clone());
        producer
            .send(BaseRecord::<(), _>::to("t").payload("message"))
            .unwrap();
        Err("no database".into())
    });
    assert_eq!(service.stopped().await.failures.len(), 1);
    assert_eq!(topic.length(0), 1);
}

#[tokio::test]
async fn what_cannot_be_delivered_is_counted() {
    let topic = Topic::on_mock(1);
    topic.mock().broker_down(1).unwrap();
    let report = produce_and_stop(&topic, short_deadline()).await;
    assert_eq!(report.failures[0].name, "events", "{report}");
    assert!(
        report.failures[0].message.starts_with("up to 10"),
        "{report}"
    );
}
