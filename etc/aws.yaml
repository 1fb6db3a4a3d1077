# This config leases instances in Amazon EC2. docs/providers/aws.md describes every key.
#
# The driver needs the `aws` extra, and finds credentials as the AWS command line does. Replace the
# ids and names below with your own.

state-dir: state

providers:
  ec2:
    driver: aws
    rate: 10/s
    limits: {instances: 20}               # The account's quotas of vCPUs apply as well.
    options:
      region: eu-west-1
      subnets: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]   # Give one for each zone.
      identity-file: ~/.ssh/id_ed25519    # This is the private key of the labels' key pair.
    labels:
      small: &ubuntu
        cores: 2                          # The driver picks the smallest types that fit.
        memory: 4GiB
        markets: [spot, on-demand]        # If there is no spot capacity, pay the full price.
        image: ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*
        image-owners: ["099720109477"]    # This is Canonical's account.
        user: ubuntu
        key-pair: nodeyard
        security-groups: [sg-0123456789abcdef0]
        public-ip: true
      builder:
        <<: *ubuntu
        cores: 16
        memory: 32GiB
        root-volume: {size: 200GiB, type: gp3}
        user-data: |
          #cloud-config
          packages: [build-essential]
