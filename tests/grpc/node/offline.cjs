// Keeps the SDK on loopback: grpc-js asks the DNS server for a TXT record of every name, localhost included.
require('node:dns').promises.resolveTxt = async () => [];
