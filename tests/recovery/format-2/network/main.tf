resource "terraform_data" "main" {
  input = "network"
  provisioner "local-exec" { command = "echo applied >> applies" }
}
output "id" { value = terraform_data.main.output }
output "password" {
  value     = "opensesame"
  sensitive = true
}
