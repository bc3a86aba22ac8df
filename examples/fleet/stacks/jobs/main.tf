variable "owner" {
  type = string
}

variable "cluster_id" {
  type = string
}

variable "queue_id" {
  type = string
}

module "worker" {
  source = "../../modules/component"

  name     = "worker"
  settings = { cluster = var.cluster_id, queue = var.queue_id, owner = var.owner }
  steps    = ["Starting workers", "Subscribing to the queue"]
}

output "worker_id" {
  value = module.worker.id
}
