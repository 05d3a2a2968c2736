//! What the store's alerts are computed from.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use http_body_util::Either;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response};

use crate::body::Body;
use crate::gateway::Gateway;

pub async fn answer(gateway: Arc<Gateway>, _: Request<Incoming>) -> Response<Body> {
    let usage = gateway.space.measure().await.ok();
    let is_up = usage.is_some() && gateway.seaweed.is_up().await;

    let mut series = vec![
        ("up", "gauge", "Whether the S3 server answers.", u64::from(is_up)),
        ("refused_writes_total", "counter", "Writes that did not fit.", gateway.refused_writes.load(Ordering::Relaxed)),
    ];
    if let Some(usage) = usage {
        series.push(("used_bytes", "gauge", "Bytes on the volume, with deleted ones not yet freed.", usage.used));
        series.push(("capacity_bytes", "gauge", "The used bytes at which writes are refused.", usage.capacity()));
    }
    let lines = series.into_iter().map(|(name, kind, help, value)| {
        let name = format!("sandboxrun_store_{name}");
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n")
    });

    let mut answer = Response::new(Either::Right(lines.collect::<String>().into()));
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4"));
    answer
}
