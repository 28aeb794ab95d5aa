#!/usr/bin/env bash
# Has Compose read its file, and a real Kubernetes API server on loopback take the manifests.
# It needs docker-compose, etcd, kube-apiserver, kubectl and openssl. It reaches no cluster of yours.
set -euo pipefail

TAILWISE_AUTH_TOKEN=unused docker-compose --file deploy/compose.yaml --profile tools config --quiet
echo "Compose accepts deploy/compose.yaml"

scratch=$(mktemp -d)
started=()
trap 'kill -9 "${started[@]}" 2>/dev/null; wait 2>/dev/null; rm -r "$scratch"' EXIT
free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

store=http://127.0.0.1:$(free_port)
etcd --data-dir "$scratch/etcd" --listen-client-urls "$store" --advertise-client-urls "$store" \
  --listen-peer-urls "http://127.0.0.1:$(free_port)" 2>"$scratch/log" &
started+=($!)

port=$(free_port) token=$(openssl rand -hex 16)
echo "$token,check,check,system:masters" >"$scratch/tokens"
openssl genrsa -out "$scratch/key" 2>/dev/null
kube-apiserver --etcd-servers "$store" --cert-dir "$scratch" --token-auth-file "$scratch/tokens" \
  --bind-address 127.0.0.1 --secure-port "$port" --advertise-address 127.0.0.1 \
  --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
  --service-account-issuer check --service-account-key-file "$scratch/key" \
  --service-account-signing-key-file "$scratch/key" 2>>"$scratch/log" &
started+=($!)

ask() {
  kubectl --kubeconfig /dev/null --cache-dir "$scratch" --server "https://127.0.0.1:$port" \
    --certificate-authority "$scratch/apiserver.crt" --token "$token" "$@"
}
until ask get --raw /readyz &>/dev/null; do
  ((SECONDS < 90)) || { tail "$scratch/log" >&2; exit 1; }
  sleep 0.5
done
ask create namespace check
ask label namespace check pod-security.kubernetes.io/warn=restricted
ask apply --namespace check --kustomize deploy/kubernetes --validate=strict --warnings-as-errors
echo "Kubernetes accepts deploy/kubernetes, under its restricted Pod Security Standard"
