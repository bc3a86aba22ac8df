variable "owner" {
  type = string
}

variable "eu_origin" {
  type = string
}

variable "us_origin" {
  type = string
}

variable "bucket_id" {
  type = string
}

variable "certificate_id" {
  type = string
}

module "distribution" {
  source = "../../modules/component"

  name = "cdn"
  settings = {
    origins     = [var.eu_origin, var.us_origin, var.bucket_id]
    certificate = var.certificate_id
    owner       = var.owner
  }
  steps = ["Adding origins", "Copying the configuration to the edge", "Deployed"]
}

output "url" {
  value = "https://${module.distribution.id}.shop.example"
}
