variable "owner" {
  type = string
}

variable "vpc_id" {
  type = string
}

module "postgres" {
  source = "../../modules/component"

  name     = "postgres"
  settings = { vpc = var.vpc_id, storage_gb = 100, owner = var.owner }
  steps    = ["Allocating storage", "Starting the primary", "Starting a replica", "Taking the first backup"]
}

resource "terraform_data" "password_seed" {}

output "host" {
  value = "${module.postgres.id}.internal"
}

output "password" {
  value     = substr(sha256(terraform_data.password_seed.id), 0, 24)
  sensitive = true
}
