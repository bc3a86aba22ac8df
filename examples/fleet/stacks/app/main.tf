variable "owner" {
  type = string
}

variable "region" {
  type = string
}

variable "release" {
  type    = string
  default = "1.4.2"
}

variable "cluster_id" {
  type = string
}

variable "database_host" {
  type = string
}

variable "database_password" {
  type      = string
  sensitive = true
}

# Only a hash is kept: terraform_data would show a copy of its input in plans.
resource "terraform_data" "credentials" {
  triggers_replace = sha256(var.database_password)
}

module "web" {
  source = "../../modules/component"

  name     = "web-${var.region}"
  settings = { release = var.release, cluster = var.cluster_id, database = var.database_host, owner = var.owner }
  steps    = ["Pulling release ${var.release}", "Starting in ${var.region}", "Health checks pass"]
}

output "url" {
  value = "https://${module.web.id}.shop.example"
}

output "release" {
  value = var.release
}
