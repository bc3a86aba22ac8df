terraform {
  backend "local" {
    path = "terraform.tfstate"
  }
}

variable "owner" {
  type = string
}

variable "domain" {
  type    = string
  default = "shop.example"
}

module "zone" {
  source = "../../modules/component"

  name     = "zone"
  settings = { domain = var.domain, owner = var.owner }
  steps    = ["Creating the zone ${var.domain}", "Waiting for name servers"]
}

output "zone_id" {
  value = module.zone.id
}

output "domain" {
  value = var.domain
}
