// Sends a message and receives it, with github.com/apache/rocketmq-clients/golang/v5. The argument is the endpoint.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
)

func main() {
	config := &rmq.Config{
		Endpoint: "127.0.0.1:8081", ConsumerGroup: "hello-consumer", Credentials: &credentials.SessionCredentials{},
	}
	if len(os.Args) > 1 {
		config.Endpoint = os.Args[1]
	}
	producer, err := rmq.NewProducer(config, rmq.WithTopics("hello"))
	check(err)
	check(producer.Start())
	defer producer.GracefulStop()
	consumer, err := rmq.NewSimpleConsumer(config, rmq.WithSimpleAwaitDuration(5*time.Second),
		rmq.WithSimpleSubscriptionExpressions(map[string]*rmq.FilterExpression{"hello": rmq.SUB_ALL}))
	check(err)
	check(consumer.Start())
	defer consumer.GracefulStop()

	ctx := context.Background()
	sent, err := producer.Send(ctx, &rmq.Message{Topic: "hello", Body: []byte("Hello, FerryMQ")})
	check(err)
	fmt.Println("sent", sent[0].MessageID)

	messages, err := consumer.Receive(ctx, 16, 30*time.Second)
	check(err)
	for _, message := range messages {
		fmt.Println("received:", string(message.GetBody()))
		check(consumer.Ack(ctx, message))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
