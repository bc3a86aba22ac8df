variable "owner" {
  type = string
}

# The fleet file declares no dependency on dns: planwave infers it from this block.
data "terraform_remote_state" "dns" {
  backend = "local"
  config  = { path = "../dns/terraform.tfstate" }
}

module "wildcard" {
  source = "../../modules/component"

  name     = "certificate"
  settings = { zone = data.terraform_remote_state.dns.outputs.zone_id, owner = var.owner }
  steps    = ["Requesting a certificate", "Answering the DNS challenge", "Issued"]
}

output "certificate_id" {
  value = module.wildcard.id
}
