# shellcheck shell=bash
# Certificates and tokens, made anew in the state folder at each start.

make_certificates() {
    local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
    "${new[@]}" -subj /CN=lab-ca -keyout ca.key -out ca.crt -addext keyUsage=critical,keyCertSign
    "${new[@]}" -subj /CN=lab-apiserver -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
    openssl ecparam -name prime256v1 -genkey -noout -out tokens.key
}

make_kubeconfig() { # USER GROUP
    local token
    token=$(openssl rand -hex 16)
    echo "$token,$1,$1,$2" >>tokens.csv
    cat <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
users: [{name: lab, user: {token: "$token"}}]
clusters:
- name: lab
  cluster:
    server: https://127.0.0.1:$LAB_PORT
    certificate-authority-data: $(base64 -w0 ca.crt)
END
}

make_credentials() {
    local n
    make_certificates 2>log/openssl.log
    make_kubeconfig admin system:masters | install -m 600 /dev/stdin "$LAB_DIR/kubeconfig"
    for n in {1..99}; do
        make_kubeconfig "system:node:node-$n" system:nodes >"kubeconfigs/node-$n"
    done
}
