variable "owner" {
  type = string
}

variable "cidr" {
  type    = string
  default = "10.20.0.0/16"
}

module "vpc" {
  source = "../../modules/component"

  name     = "vpc"
  settings = { cidr = var.cidr, owner = var.owner }
  steps    = ["Reserving ${var.cidr}", "Attaching the gateway", "Writing routes"]
}

resource "terraform_data" "subnet" {
  count = 3

  input = { vpc = module.vpc.id, cidr = cidrsubnet(var.cidr, 8, count.index) }
}

output "vpc_id" {
  value = module.vpc.id
}

output "subnets" {
  value = [for subnet in terraform_data.subnet : subnet.output.cidr]
}
