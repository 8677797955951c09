// Drives the stock Node SDK, by the protocol of tests/README.md.
const readline = require('node:readline');
const rocketmq = require('rocketmq-client-nodejs');

/** @typedef {Record<string, any>} Json */

// The package does not export these enums of the protocol.
const [TAG, SQL] = [1, 2];
/** @type {Record<string, number>} */
const RESOLUTIONS = { unknown: 0, commit: 1, rollback: 2 };

/** @type {Map<string, any>} */
const clients = new Map();
/** @type {rocketmq.MessageView[]} */
const received = [];

/** @type {(kind: string, value: Json) => void} */
const emit = (kind, value) => console.log(JSON.stringify({ [kind]: value }));

/** @type {(error: any) => string} */
const explain = (error) => (error?.cause ? `${error}; caused by ${explain(error.cause)}` : String(error));

/** @type {(client: string, message: rocketmq.MessageView) => Json} */
const describe = (client, message) => ({
  client,
  topic: message.topic,
  msg_id: message.messageId,
  text: message.body.toString(),
  tag: message.tag || null,
  keys: message.keys,
  properties: Object.fromEntries(message.properties),
  message_group: message.messageGroup || null,
  lite_topic: message.liteTopic || null,
  priority: message.priority,
  attempt: message.deliveryAttempt,
  received_ms: Date.now(),
});

/** @type {(kind: string, name: string, args: Json) => any} */
function create(kind, name, { endpoints, topic, more_topics = [], group, filter, sql, lite_topics, credentials, tls }) {
  const sessionCredentials = credentials && { accessKey: credentials.key, accessSecret: credentials.secret };
  const common = { endpoints, namespace: '', sessionCredentials, sslEnabled: tls };
  if (kind === 'producer') {
    /** @param {rocketmq.MessageView} message */
    const check = async (message) => {
      const answer = message.properties.get('check') ?? 'unknown';
      emit('check', { message: describe(name, message), answer });
      return RESOLUTIONS[answer];
    };
    return new rocketmq.Producer({ ...common, topic, checker: { check } });
  }
  const expression = new rocketmq.FilterExpression(filter, sql ? SQL : TAG);
  const subscriptions = new Map([topic, ...more_topics].map((each) => [each, expression]));
  const consumer = { ...common, consumerGroup: group, subscriptions };
  if (kind === 'simple_consumer') {
    return new rocketmq.SimpleConsumer(consumer);
  }
  /** @param {rocketmq.MessageView} message */
  const consume = (message) => {
    const failed = Number(message.deliveryAttempt) <= Number(message.properties.get('fail_first') ?? 0);
    emit('delivery', { ...describe(name, message), failed });
    return failed ? rocketmq.ConsumeResult.FAILURE : rocketmq.ConsumeResult.SUCCESS;
  };
  const push = { ...consumer, messageListener: { consume } };
  return lite_topics.length > 0
    ? new rocketmq.LitePushConsumerImpl({ ...push, bindTopic: topic })
    : new rocketmq.PushConsumer(push);
}

/** @type {(producer: rocketmq.Producer, args: Json) => Promise<Json>} */
async function send(producer, args) {
  const message = {
    topic: args.topic,
    body: Buffer.from(args.text),
    tag: args.tag ?? undefined,
    keys: args.keys,
    properties: new Map(Object.entries(args.properties)),
    messageGroup: args.message_group ?? undefined,
    liteTopic: args.lite_topic ?? undefined,
    priority: args.priority ?? undefined,
    deliveryTimestamp: args.deliver_at ? new Date(args.deliver_at * 1000) : undefined,
  };
  const transaction = args.transaction ? producer.beginTransaction() : undefined;
  const receipt = await producer.send(message, transaction);
  if (args.transaction === 'commit') {
    await transaction?.commit();
  } else if (args.transaction === 'rollback') {
    await transaction?.rollback();
  }
  return { msg_id: receipt.messageId, recall_handle: receipt.recallHandle };
}

/** @type {(op: string, name: string, args: Json) => Promise<unknown>} */
async function handle(op, name, args) {
  const client = clients.get(name);
  switch (op) {
    case 'producer':
    case 'simple_consumer':
    case 'push_consumer': {
      const created = create(op, name, args);
      await created.startup();
      for (const liteTopic of args.lite_topics) {
        await created.subscribeLite(liteTopic);
      }
      return void clients.set(name, created);
    }
    case 'send':
      return send(client, args);
    case 'recall':
      return (await client.recallMessage(args.topic, args.handle)).messageId;
    case 'receive': {
      /** @type {rocketmq.MessageView[]} */
      const messages = await client.receive(args.max, args.seconds * 1000);
      return messages.map((message) => ({ ...describe(name, message), receipt: received.push(message) - 1 }));
    }
    case 'ack':
      return client.ack(received[args.receipt]);
    case 'change_invisible':
      return client.changeInvisibleDuration(received[args.receipt], args.seconds * 1000);
    case 'close':
      return client.shutdown();
    default:
      throw new Error(`unsupported: ${op}`);
  }
}

readline
  .createInterface({ input: process.stdin })
  .on('close', () => process.exit())
  .on('line', (line) => {
    const { id, op, client, args } = JSON.parse(line);
    handle(op, client, args).then(
      (ok) => emit('reply', { id, ok }),
      (error) => emit('reply', { id, error: { text: explain(error) } }),
    );
  });
