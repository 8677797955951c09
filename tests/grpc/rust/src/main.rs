//! Drives the stock Rust SDK, by the protocol of tests/README.md.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::{MessageBuilder, MessageView};
use rocketmq::model::transaction::{Transaction, TransactionResolution};
use rocketmq::{Producer, SimpleConsumer};
use serde_json::{Value, from_value, json};

enum Client {
    Producer(Producer),
    Consumer { consumer: SimpleConsumer, topic: String, filter: FilterExpression },
}

static CLIENTS: Mutex<BTreeMap<String, Arc<Client>>> = Mutex::new(BTreeMap::new());
static RECEIVED: Mutex<Vec<Arc<MessageView>>> = Mutex::new(Vec::new());

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let id = request["id"].clone();
        // A task of its own, because the SDK panics at an address that it cannot reach.
        let call = runtime
            .spawn(async move { handle(text(&request["op"]), text(&request["client"]), &request["args"]).await });
        runtime.spawn(async move {
            let reply = match call.await.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(ok) => json!({"id": id, "ok": ok}),
                Err(error) => json!({"id": id, "error": {"text": format!("{error:#}")}}),
            };
            println!("{}", json!({"reply": reply}));
        });
    }
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

async fn handle(op: &str, name: &str, args: &Value) -> Result<Value> {
    let client = CLIENTS.lock().unwrap().get(name).cloned();
    match (op, client.as_deref()) {
        ("producer" | "simple_consumer", _) => {
            let client = start(op, name.to_owned(), args).await?;
            CLIENTS.lock().unwrap().insert(name.to_owned(), Arc::new(client));
        }
        ("send", Some(Client::Producer(producer))) => return send(producer, args).await,
        ("receive", Some(Client::Consumer { consumer, topic, filter })) => {
            let invisible = Duration::from_secs(from_value(args["seconds"].clone())?);
            let messages = consumer.receive_with(topic, filter, from_value(args["max"].clone())?, invisible).await?;
            return Ok(messages.into_iter().map(|message| keep(name, message)).collect());
        }
        ("ack", Some(Client::Consumer { consumer, .. })) => {
            let message = RECEIVED.lock().unwrap()[from_value::<usize>(args["receipt"].clone())?].clone();
            consumer.ack(&*message).await?;
        }
        ("close", Some(_)) => {
            CLIENTS.lock().unwrap().remove(name);
            match client.and_then(Arc::into_inner).context("the client is in use")? {
                Client::Producer(producer) => producer.shutdown().await?,
                Client::Consumer { consumer, .. } => consumer.shutdown().await?,
            }
        }
        _ => bail!("unsupported: {op}"),
    }
    Ok(Value::Null)
}

async fn start(kind: &str, name: String, args: &Value) -> Result<Client> {
    let topic = text(&args["topic"]).to_owned();
    let mut common = ClientOption::default();
    common.set_access_url(text(&args["endpoints"]));
    if let Value::Object(credentials) = &args["credentials"] {
        common.set_access_key(text(&credentials["key"]));
        common.set_secret_key(text(&credentials["secret"]));
    }
    if kind == "producer" {
        let mut options = ProducerOption::default();
        options.set_topics(vec![topic]);
        let checker = Box::new(move |_, message| check(&name, &message));
        let mut producer = Producer::new_transaction_producer(options, common, checker)?;
        producer.start().await?;
        return Ok(Client::Producer(producer));
    }
    let mut options = SimpleConsumerOption::default();
    options.set_consumer_group(text(&args["group"]));
    options.set_topics(vec![&topic]);
    let mut consumer = SimpleConsumer::new(options, common)?;
    consumer.start().await?;
    let language = if args["sql"] == true { FilterType::Sql } else { FilterType::Tag };
    Ok(Client::Consumer { consumer, topic, filter: FilterExpression::new(language, text(&args["filter"])) })
}

fn check(name: &str, message: &MessageView) -> TransactionResolution {
    let answer = message.properties().get("check").map_or("unknown", String::as_str);
    println!("{}", json!({"check": {"message": describe(name, message), "answer": answer}}));
    match answer {
        "commit" => TransactionResolution::COMMIT,
        "rollback" => TransactionResolution::ROLLBACK,
        _ => TransactionResolution::UNKNOWN,
    }
}

async fn send(producer: &Producer, args: &Value) -> Result<Value> {
    let mut message = MessageBuilder::builder()
        .set_topic(text(&args["topic"]))
        .set_body(text(&args["text"]).into())
        .set_keys(from_value::<Vec<String>>(args["keys"].clone())?)
        .set_properties(from_value::<HashMap<String, String>>(args["properties"].clone())?);
    if let Some(tag) = args["tag"].as_str() {
        message = message.set_tag(tag);
    }
    if let Some(message_group) = args["message_group"].as_str() {
        message = message.set_message_group(message_group);
    }
    if let Some(time) = args["deliver_at"].as_i64() {
        message = message.set_delivery_timestamp(time);
    }
    let Some(verdict) = args["transaction"].as_str() else {
        return Ok(json!({"msg_id": producer.send(message.build()?).await?.message_id()}));
    };
    let transaction = producer.send_transaction_message(message.enable_transaction().build()?).await?;
    let sent = json!({"msg_id": transaction.message_id()});
    match verdict {
        "commit" => transaction.commit().await?,
        "rollback" => transaction.rollback().await?,
        _ => {}
    }
    Ok(sent)
}

fn keep(name: &str, message: MessageView) -> Value {
    let mut delivery = describe(name, &message);
    let mut received = RECEIVED.lock().unwrap();
    delivery["receipt"] = json!(received.len());
    received.push(Arc::new(message));
    delivery
}

fn describe(name: &str, message: &MessageView) -> Value {
    json!({
        "client": name,
        "topic": message.topic(),
        "msg_id": message.message_id(),
        "text": String::from_utf8_lossy(message.body()),
        "tag": message.tag(),
        "keys": message.keys(),
        "properties": message.properties(),
        "message_group": message.message_group(),
        "attempt": message.delivery_attempt(),
        "received_ms": UNIX_EPOCH.elapsed().unwrap_or_default().as_millis(),
    })
}
