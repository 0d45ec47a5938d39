# shellcheck shell=bash disable=SC2154
# SeaweedFS as an S3 server with one bucket. It checks signatures and honours `If-None-Match: *`.

bucket=afterimage
region=us-east-1
access_key=afterimage
secret_key=s3-test-secret

install_programs() {
  require curl
  from_conda seaweedfs seaweedfs=4
}

prepare() {
  mkdir "$data/db"
  cat >"$data/s3.json" <<EOF
{"identities": [{"name": "tests", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
                 "credentials": [{"accessKey": "$access_key", "secretKey": "$secret_key"}]}]}
EOF
}

start() {
  local part ports=()
  for part in master volume filer s3; do
    ports+=("-$part.port=$(port "$part")" "-$part.port.grpc=$(port "$part-grpc")")
  done
  launch "$cache/seaweedfs/bin/weed" -logtostderr server -dir="$data/db" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    "${ports[@]}" -master.peers=none -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=200 \
    -volume.minFreeSpace=0 -volume.preStopSeconds=0 -filer -filer.localSocket="$data/filer.socket" \
    -s3 -s3.config="$data/s3.json" -s3.localSocket="$data/s3.socket" -s3.port.iceberg=0
}

request() {
  curl --silent --fail --max-time 10 --aws-sigv4 "aws:amz:$region:s3" --user "$access_key:$secret_key" \
    --header "x-amz-content-sha256: UNSIGNED-PAYLOAD" --request "$1" "http://127.0.0.1:$(port s3)/$2" "${@:3}"
}

# The S3 port opens before there is a volume to write to.
is_ready() {
  request PUT "$bucket" || true
  request PUT "$bucket/ready" --header "content-type: text/plain" --data ready && request DELETE "$bucket/ready"
}

variables() {
  show S3_ENDPOINT "http://127.0.0.1:$(port s3)"
  show S3_BUCKET "$bucket"
  show AWS_ENDPOINT_URL "http://127.0.0.1:$(port s3)"
  show AWS_ALLOW_HTTP true
  show AWS_REGION "$region"
  show AWS_ACCESS_KEY_ID "$access_key"
  show AWS_SECRET_ACCESS_KEY "$secret_key"
}
