// Sends a message and receives it, with rocketmq-client-nodejs. The argument is the endpoint.
const { Producer, SimpleConsumer } = require('rocketmq-client-nodejs');

async function main() {
  const config = { endpoints: process.argv[2] ?? '127.0.0.1:8081', namespace: '' };
  const producer = new Producer({ ...config, topic: 'hello' });
  const subscriptions = new Map([['hello', '*']]);
  const consumer = new SimpleConsumer({ ...config, consumerGroup: 'hello-consumer', subscriptions });
  await producer.startup();
  await consumer.startup();

  const { messageId } = await producer.send({ topic: 'hello', body: Buffer.from('Hello, FerryMQ') });
  console.log(`sent ${messageId}`);

  for (const message of await consumer.receive(16, 30_000)) {
    console.log(`received: ${message.body}`);
    await consumer.ack(message);
  }

  await consumer.shutdown();
  await producer.shutdown();
}

main();
