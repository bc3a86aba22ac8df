variable "owner" {
  type = string
}

variable "eu_url" {
  type = string
}

variable "us_url" {
  type = string
}

module "probes" {
  source = "../../modules/component"

  name     = "probes"
  settings = { urls = [var.eu_url, var.us_url], owner = var.owner }
  steps    = ["Adding uptime probes", "Routing alerts to ${var.owner}"]
}

output "probes_id" {
  value = module.probes.id
}
