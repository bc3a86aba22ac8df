variable "owner" {
  type = string
}

variable "role_id" {
  type = string
}

module "assets" {
  source = "../../modules/component"

  name     = "assets"
  settings = { writer = var.role_id, versioned = true, owner = var.owner }
  steps    = ["Creating the bucket", "Blocking public access"]
}

output "bucket_id" {
  value = module.assets.id
}
