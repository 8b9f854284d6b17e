import { Duration, Stack, type StackProps } from 'aws-cdk-lib';
import { LambdaIntegration, RestApi } from 'aws-cdk-lib/aws-apigateway';
import { Runtime } from 'aws-cdk-lib/aws-lambda';
import { NodejsFunction } from 'aws-cdk-lib/aws-lambda-nodejs';
import type { Construct } from 'constructs';
import { ClientKey, Limit, RateLimitAuthorizer } from 'rate-limit-authorizer';

export class ShopStack extends Stack {
  constructor(scope: Construct, id: string, props?: StackProps) {
    super(scope, id, props);
    const authorizer = new RateLimitAuthorizer(this, 'Limiter', {
      rules: { hourly: { key: ClientKey.ip(), limits: [Limit.slidingLog({ limit: 2, window: Duration.hours(1) })] } },
      deadline: Duration.seconds(2),
    });
    const handler = new NodejsFunction(this, 'Orders', { entry: 'lib/orders.ts', runtime: Runtime.NODEJS_26_X });
    new RestApi(this, 'Api').root
      .addResource('orders')
      .addMethod('GET', new LambdaIntegration(handler), { authorizer });
  }
}
