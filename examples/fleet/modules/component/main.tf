# Stands in for a cloud resource: it keeps its settings in state, and takes a moment to create.

variable "name" {
  type = string
}

variable "settings" {
  description = "Changing these updates the component in place."
  type        = any
}

variable "steps" {
  description = "Printed while the component is created, half a second apart."
  type        = list(string)
}

resource "terraform_data" "this" {
  input = { name = var.name, settings = var.settings }

  provisioner "local-exec" {
    command     = "printenv STEPS | while read -r step; do echo \"$step\"; sleep 0.5; done"
    environment = { STEPS = join("\n", var.steps) }
  }
}

output "id" {
  value = "${var.name}-${substr(terraform_data.this.id, 0, 8)}"
}
