import { App } from 'aws-cdk-lib';
import { Template } from 'aws-cdk-lib/assertions';
import { Limit, MemoryStore, RateLimiter } from 'rate-limit-authorizer/runtime';
import { ShopStack } from '../lib/shop-stack';

test('the stack has an authorizer that runs on every request', () => {
  const template = Template.fromStack(new ShopStack(new App(), 'Shop'));
  template.hasResourceProperties('AWS::ApiGateway::Authorizer', { AuthorizerResultTtlInSeconds: 0 });
});

test('the library counts', async () => {
  const limits = [Limit.calendarWindow({ limit: 1, period: 'month', timeZone: 'Europe/Paris' })];
  const limiter = new RateLimiter({ name: 'orders', limits, store: new MemoryStore(), clock: () => 1e12 });
  expect((await limiter.consume('alice')).allowed).toBe(true);
  expect((await limiter.consume('alice')).allowed).toBe(false);
});
