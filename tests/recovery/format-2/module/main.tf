resource "terraform_data" "main" {
  input = "module"
  provisioner "local-exec" { command = "echo applied >> ${var.log}" }
}
output "id" { value = terraform_data.main.output }
variable "log" {}
