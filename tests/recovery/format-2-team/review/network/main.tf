resource "terraform_data" "main" {
  input = md5(jsonencode(["v1"]))
}
output "id" { value = terraform_data.main.output }

