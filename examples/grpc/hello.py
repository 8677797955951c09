"""Sends a message and receives it, with rocketmq-python-client. The argument is the endpoint."""

import sys

from rocketmq import ClientConfiguration, Credentials, FilterExpression, Message, Producer, SimpleConsumer

config = ClientConfiguration(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8081", Credentials())
producer = Producer(config, ("hello",))
consumer = SimpleConsumer(config, "hello-consumer", {"hello": FilterExpression()})
producer.startup()
consumer.startup()

greeting = Message()
greeting.topic = "hello"
greeting.body = b"Hello, FerryMQ"
print("sent", producer.send(greeting).message_id)

for message in consumer.receive(16, 30):
    print("received:", message.body.decode())
    consumer.ack(message)

consumer.shutdown()
producer.shutdown()
